// Counts what a steady step asks of the GPU, with every default on. The model has GPT-2's 148
// tensors at a 32nd of its width, and buckets that are smaller in proportion.
#include <barrier>
#include <map>
#include <numeric>

#include "collectives/internal/bucket_sync.h"
#include "collectives/internal/collective_services.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/session_manager/gpu_scalar.h"
#include "convoy/testing/fakes.h"
#include "optimizer/internal/fused_update.h"
#include "tests/gpu/stand_in_fixture.h"

namespace convoy::test {
namespace {

constexpr GradientSyncOptions kSmallBuckets{.bucket_bytes = 4 << 10};
constexpr AdamRule kGpt2Rule{.weight_decay = 0.1, .decoupled_decay = true};

// In the order of the backward pass.
std::vector<TensorSpec> Gpt2Specs(DType dtype) {
  constexpr int64_t kWidth = 24;
  std::vector<TensorSpec> specs = {{dtype, {1571, kWidth}}, {dtype, {32, kWidth}}};
  const auto add_layer = [&](const Shape& weight) {
    specs.push_back({dtype, weight});
    specs.push_back({dtype, {weight.front()}});
  };
  for (int block = 0; block < 12; ++block) {
    for (const Shape& weight : std::vector<Shape>{{kWidth},
                                                  {3 * kWidth, kWidth},
                                                  {kWidth, kWidth},
                                                  {kWidth},
                                                  {4 * kWidth, kWidth},
                                                  {kWidth, 4 * kWidth}}) {
      add_layer(weight);
    }
  }
  add_layer({kWidth});
  std::ranges::reverse(specs);
  return specs;
}

// Zeroed tensors of those specs, which are not next to each other.
class Gpt2Tensors {
 public:
  Gpt2Tensors(const Stream& stream, DType dtype) : memory_(stream, std::vector<float>(1 << 18)) {
    float* next = memory_.data();
    for (const TensorSpec& spec : Gpt2Specs(dtype)) {
      views_.emplace_back(next, spec, stream.place());
      next += spec.elements() + 16;
    }
  }
  const TensorView& operator[](size_t i) const { return views_.at(i); }

 private:
  GpuVector<float> memory_;
  std::vector<TensorView> views_;
};

// Does for raw buffers what DataParallel does for a model that is not sharded.
class WholeAdamW {
 public:
  WholeAdamW(Job& job, const Stream& stream, std::vector<ShardedOptimizer::Parameter> parameters)
      : parameters_(std::move(parameters)),
        means_(stream, DType::kF32),
        squares_(stream, DType::kF32),
        sync_(Gpt2Specs(parameters_.front().weights.spec().dtype), kSmallBuckets,
              BucketSync::Extent::kWhole),
        kernels_(Kernels::Create(job, stream.place()).value()),
        check_(GradientCheck::Create(
                   kernels_, job,
                   {.names = std::vector<std::string>(parameters_.size()), .max_norm = 1})
                   .value()),
        update_(kernels_, check_, parameters_.size(), [](size_t /*index*/) { ADD_FAILURE(); }) {}

  void Update(Step& step) {
    std::vector<GradientCheck::Gradient> gradients;
    sync_.Begin(step.communicator(), step.samples(), /*check=*/false);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      gradients.push_back({i, Memory::Of(parameters_[i].gradient)});
      sync_.SetReady(i, parameters_[i].gradient, /*used=*/true);
    }
    ThrowIfFailed(sync_.Finish().status());
    ThrowIfFailed(check_->Run(step, gradients, GradientCheck::Known::kNothing));
    ThrowIfFailed(update_.Begin());
    for (const bool decays : {true, false}) {
      for (size_t i = 0; i < parameters_.size(); ++i) {
        if (parameters_[i].decays != decays) continue;
        update_.Add(decays ? kGpt2Rule : AdamRule(),
                    {.index = i,
                     .number = step.number(),
                     .weights = Memory::Of(parameters_[i].weights),
                     .gradient = parameters_[i].gradient.data(),
                     .moments = {means_[i].data(), squares_[i].data()}});
      }
    }
    ThrowIfFailed(update_.End());
  }

 private:
  const std::vector<ShardedOptimizer::Parameter> parameters_;
  const Gpt2Tensors means_;
  const Gpt2Tensors squares_;
  BucketSync sync_;
  const std::shared_ptr<Kernels> kernels_;
  const std::shared_ptr<GradientCheck> check_;
  FusedUpdate update_;
};

// What the chief has done in one step.
struct StepCounts {
  int moves = 0;     // Kernels that fill or empty NCCL's buffer.
  int launches = 0;  // All other kernels, copies and memsets.
  int nccl_calls = 0;
  uint64_t header_rounds = 0;
  bool sends_only_registered_memory = false;
};

class StepCountsTest : public StandInFixture {
 protected:
  StepCountsTest() { setenv("STAND_IN_GPUS", "8", 1); }  // NOLINT(concurrency-mt-unsafe)

  static int CountBuckets(DType dtype) {
    const BucketSync sync(Gpt2Specs(dtype), kSmallBuckets, BucketSync::Extent::kWhole);
    return static_cast<int>(sync.buckets());
  }

  // No GPU does any work from the start of step 3 to the start of step 4, so a host that waited for
  // one would fail the job.
  StepCounts CountAStep(int ranks, bool sharded, DType dtype) {
    StepCounts counts;
    std::barrier all(ranks);
    const auto rank = [&](Job& job) {
      ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCuda));
      const Stream stream;
      const Gpt2Tensors weights(stream, dtype);
      const Gpt2Tensors gradients(stream, dtype);
      const GpuVector loss(stream, std::vector<float>{1});
      std::vector<ShardedOptimizer::Parameter> parameters;
      parameters.reserve(148);
      for (size_t i = 0; i < 148; ++i) {
        parameters.push_back(
            {std::to_string(i), weights[i], gradients[i], weights[i].spec().shape.size() > 1});
      }
      Scaffold scaffold(job);
      std::optional<WholeAdamW> whole;
      std::optional<ShardedOptimizer> sliced;
      if (sharded) {
        const ShardedOptimizerOptions options{
            .rule = kGpt2Rule, .max_gradient_norm = 1, .sync = kSmallBuckets};
        sliced = ShardedOptimizer::Create(scaffold, parameters, options).value();
      } else {
        whole.emplace(job, stream, parameters);
      }

      std::optional<stand_in::Hold> hold;
      uint64_t rounds_before = 0;
      const auto measure = [&](Step& step) {
        if (step.number() == 3) Check(cudaStreamSynchronize(stream.get()));
        // The barrier also ends the vote that was cast after the previous step.
        ThrowIfFailed(step.communicator().Barrier().Wait());
        const uint64_t rounds = step.communicator().services().header_rounds();
        all.arrive_and_wait();
        if (job.is_chief()) {
          counts = TakeCounts(ranks);
          counts.header_rounds = rounds - std::exchange(rounds_before, rounds) - 1;
          step.number() == 3 ? static_cast<void>(hold.emplace()) : hold.reset();
        }
        all.arrive_and_wait();
      };
      const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
        if (step.number() >= 3) measure(step);
        sharded ? sliced->Update(step) : whole->Update(step);
        return GpuScalar(job, loss.view());
      });
      return Train(scaffold, train,
                   {.last_step = 4,
                    .summary_every = {.steps = logs_ ? 1 : 100},
                    .sinks = Sinks{JsonLinesSink(folder_ / "metrics.jsonl")}});
    };
    // The clock stands still, so that no hook is due because time has passed.
    const RanksOptions frozen{.clock = [](int /*rank*/) { return std::make_shared<FakeClock>(); }};
    EXPECT_THAT(RunRanks(ranks, rank, frozen), AllEndWith(IsOk()));
    return counts;
  }

  bool logs_ = false;

 private:
  static StepCounts TakeCounts(int ranks) {
    const stand_in::NcclCounts nccl = stand_in::TakeNcclCounts();
    StepCounts counts{
        .nccl_calls = nccl.calls / ranks,
        .sends_only_registered_memory = nccl.registered_bytes_sent == nccl.bytes_sent};
    for (const auto& [kernel, count] : stand_in::TakeLaunchCounts(0)) {
      (kernel == "convoy_move" ? counts.moves : counts.launches) += count;
    }
    return counts;
  }
};

class StepCountsOnRanksTest : public StepCountsTest, public ::testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Ranks, StepCountsOnRanksTest, ::testing::Values(2, 6, 8));

// The hosts meet for the first bucket's header, and for the two small messages that carry the flags
// of the unused parameters and the hooks' vote.
constexpr uint64_t kRoundsInStep = 3;

TEST_P(StepCountsOnRanksTest, WholeGradients) {
  const StepCounts counts = CountAStep(GetParam(), /*sharded=*/false, DType::kF32);
  EXPECT_EQ(counts.launches, 10);
  EXPECT_LE(counts.moves, 2 * CountBuckets(DType::kF32));
  EXPECT_EQ(counts.nccl_calls, CountBuckets(DType::kF32));
  EXPECT_EQ(counts.header_rounds, kRoundsInStep);
}

TEST_P(StepCountsOnRanksTest, ShardedOptimizer) {
  const StepCounts counts = CountAStep(GetParam(), /*sharded=*/true, DType::kF32);
  const int buckets = CountBuckets(DType::kF32);
  EXPECT_EQ(counts.launches, 10);
  EXPECT_LE(counts.launches + counts.moves, 3 * buckets);
  EXPECT_GT(counts.nccl_calls, buckets);
  EXPECT_LE(counts.nccl_calls, (2 * buckets) + 1);
  EXPECT_EQ(counts.header_rounds, kRoundsInStep);
}

TEST_F(StepCountsTest, SixteenBitsTakeTwoCallsForEachBucketFromRegisteredMemory) {
  const StepCounts counts = CountAStep(3, /*sharded=*/false, DType::kBF16);
  EXPECT_EQ(counts.nccl_calls, 2 * CountBuckets(DType::kBF16));
  EXPECT_EQ(counts.header_rounds, kRoundsInStep);
  EXPECT_TRUE(counts.sends_only_registered_memory);
}

TEST_F(StepCountsTest, AStepThatIsLoggedAddsNoWaitAndNoLaunch) {
  logs_ = true;
  EXPECT_EQ(CountAStep(2, /*sharded=*/true, DType::kF32).launches, 10);
}

}  // namespace
}  // namespace convoy::test
