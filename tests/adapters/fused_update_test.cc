// The fused update of libtorch's SGD, Adam and AdamW on one rank, and the loss scaler.
#include <ATen/Functions.h>
#include <ATen/record_function.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <cmath>

#include "adapters/torch/state/state_key.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"
#include "tests/support/stored_runs.h"

namespace convoy::test {
namespace {

using Tensors = std::vector<at::Tensor>;

NamedTensors Numbered(const Tensors& tensors) {
  NamedTensors named;
  for (const at::Tensor& tensor : tensors) named.emplace_back(std::to_string(named.size()), tensor);
  return named;
}

at::Tensor RampOf(int64_t size, at::ScalarType dtype = at::kFloat) {
  return at::linspace(-1, 2, size).to(dtype).requires_grad_();
}

// Trains `weights` with the loss that `backward` differentiates.
absl::Status TrainFused(const Tensors& weights, torch::optim::Optimizer& optimizer,
                        const DataParallelOptions& options, const TrainingOptions& training,
                        const std::function<void(Step&, DataParallel&)>& backward,
                        int threads = 1) {
  Job job = MakeSoloJob();
  job.set_compute_threads(threads);
  Scaffold scaffold(job);
  absl::StatusOr<DataParallel> replica =
      DataParallel::Create(scaffold, {Numbered(weights)}, optimizer, options);
  if (!replica.ok()) return replica.status();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    backward(step, *replica);
    replica->Update(step);
  });
  return Train(scaffold, train, training);
}

template <typename State>
State& StateOfWeight(torch::optim::Optimizer& optimizer, const at::Tensor& weight) {
  return dynamic_cast<State&>(*optimizer.state().at(KeyIn(optimizer.state(), weight)));
}

TEST(FusedUpdateTest, ClipGuardAndAdamWDispatchNoOpForAnyOf148Tensors) {
  Tensors weights;
  weights.reserve(148);
  for (int i = 0; i < 148; ++i) weights.push_back(RampOf(5 + i));
  torch::optim::AdamW adamw(weights);
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  const DataParallelOptions clipped{.gradient_hooks = {ClipGradientNorm(1)}};
  auto replica = DataParallel::Create(scaffold, {Numbered(weights)}, adamw, clipped).value();
  static std::vector<std::string> ops;
  std::vector<size_t> counts;
  const auto note = [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
    ops.emplace_back(op.name());
    return nullptr;
  };
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    at::cat(weights).square().sum().backward();
    ops.clear();
    const at::CallbackHandle watch = at::addThreadLocalCallback(at::RecordFunctionCallback(note));
    replica.Update(step);
    at::removeCallback(watch);
    counts.push_back(ops.size());
  });
  ASSERT_OK(Train(scaffold, train, {.last_step = 2}));
  EXPECT_GE(counts.front(), 2 * 148) << "The first update creates the moments.";
  EXPECT_THAT(ops, ::testing::IsEmpty());
}

TEST(FusedUpdateTest, TheOptimizersStateIsWhatItsOwnStepLeavesAndCountsNoSkip) {
  const auto options = torch::optim::AdamOptions(0.1).amsgrad(true).weight_decay(0.2);
  const at::Tensor plain = RampOf(40);
  torch::optim::Adam expected({plain}, options);
  const at::Tensor weight = RampOf(40);
  torch::optim::Adam adam({weight}, options);
  const auto backward = [&](Step& step, DataParallel& /*replica*/) {
    EXPECT_EQ(adam.state().size(), step.number() > 2 ? 1 : 0);
    const bool is_bad = step.number() == 1 || step.number() == 4;
    (weight.sin().sum() * (is_bad ? NAN : 1)).backward();
    if (is_bad) return;
    expected.zero_grad();
    plain.sin().sum().backward();
    expected.step();
  };
  ASSERT_OK(TrainFused({weight}, adam, {}, {.last_step = 5, .on_non_finite = OnNonFinite::kSkip},
                       backward));
  auto& ours = StateOfWeight<torch::optim::AdamParamState>(adam, weight);
  auto& theirs = StateOfWeight<torch::optim::AdamParamState>(expected, plain);
  EXPECT_EQ(ours.step(), 3);
  EXPECT_TRUE(weight.allclose(plain, 1e-5, 1e-6));
  EXPECT_TRUE(ours.exp_avg().allclose(theirs.exp_avg(), 1e-5, 1e-6));
  EXPECT_TRUE(ours.max_exp_avg_sq().allclose(theirs.max_exp_avg_sq(), 1e-5, 1e-6));
}

TEST(FusedUpdateTest, A16BitWeightIsShardedOverMoreRanksThanItHasElements) {
  const auto train = [](Job& job, const std::filesystem::path& run_dir, int64_t last_step) {
    at::Tensor weight = RampOf(1, at::kBFloat16);
    MasterWeights masters;
    torch::optim::AdamW adamw(masters.For({weight}), 0.1);
    Scaffold scaffold(job);
    auto replica = DataParallel::Create(scaffold, {Numbered({weight})}, adamw,
                                        {.shard_optimizer = true, .masters = masters})
                       .value();
    const auto learn = scaffold.AddTrainOp("train", [&](Step& step) {
      weight.square().sum().backward();
      replica.Update(step);
    });
    EXPECT_OK(Train(scaffold, learn, {.run_dir = run_dir, .last_step = last_step}));
    return weight.item<float>();
  };
  const TempDirectory folder;
  Job solo = MakeSoloJob();
  const float alone = train(solo, folder / "alone", 4);
  EXPECT_GT(alone, -0.7);
  ExpectOnRanks(2, [&](Job& job) {
    train(job, folder / "shared", 2);
    EXPECT_EQ(train(job, folder / "shared", 4), alone);
  });
}

TEST(FusedUpdateTest, TheBitsDoNotDependOnTheThreads) {
  Tensors results;
  for (const int threads : {3, 1}) {
    const at::Tensor weight = results.empty() ? RampOf(500'001) : results.front().clone();
    if (results.empty()) results.push_back(weight.detach().clone());
    torch::optim::AdamW adamw(Tensors{weight.requires_grad_()});
    const auto backward = [&](Step& /*step*/, DataParallel& /*replica*/) {
      weight.backward(weight.detach().clone());
    };
    ASSERT_OK(TrainFused({weight}, adamw, {.gradient_hooks = {ClipGradientNorm(1)}},
                         {.last_step = 2}, backward, threads));
    results.push_back(weight.detach());
  }
  EXPECT_TRUE(results[1].equal(results[2]));
  EXPECT_TRUE(results[1].ne(results[0]).all().item<bool>());
}

// libtorch's own step keeps 16-bit moments, which the first checkpoint therefore holds.
TEST(FusedUpdateTest, SixteenBitWeightsGet32BitMomentsEvenFromACheckpointWith16) {
  for (const bool shard : {false, true}) {
    const TempDirectory run;
    for (const int64_t last_step : {0, 2}) {
      const at::Tensor weight = RampOf(40, at::kBFloat16);
      torch::optim::SGD sgd({weight}, torch::optim::SGDOptions(0.5).momentum(1));
      if (last_step == 0) {
        weight.mutable_grad() = at::full_like(weight, 1024);
        sgd.step();
        weight.mutable_grad().reset();
      }
      const auto backward = [&](Step& /*step*/, DataParallel& /*replica*/) {
        weight.sum().backward();
      };
      ASSERT_OK(TrainFused({weight}, sgd, {.shard_optimizer = shard && last_step > 0},
                           {.run_dir = run.path(), .last_step = last_step}, backward));
    }
    std::vector<float> momentum(40);
    const auto saved = OpenTensorSource(run.path()).value();
    ASSERT_OK(saved->Read("optimizer/state/0/momentum_buffer",
                          std::as_writable_bytes(std::span(momentum))));
    EXPECT_THAT(momentum, ::testing::Each(1026)) << "In bfloat16, 1024 + 1 is 1024.";
  }
}

class LossScaleTest : public ::testing::Test {
 protected:
  // The gradient is 2^-30 where it passes through float16, whose smallest number is 2^-24. In the
  // step `spike` it is 2 there, which overflows at any scale above 2^14.
  static at::Tensor TinyLoss(const at::Tensor& weight, const Step& step, int64_t spike = 0) {
    return weight.to(at::kHalf).to(at::kFloat).sum() * (step.number() == spike ? 2 : 0x1p-30);
  }
};

TEST_F(LossScaleTest, KeepsAGradientThatFloat16WouldLoseWithEveryKindOfUpdate) {
  struct OwnSgd : torch::optim::SGD {
    using SGD::SGD;
  };
  const GradientHook sees_no_scale = [](Step& /*step*/, const NamedTensors& gradients) {
    EXPECT_EQ(gradients.front().second[0].item<float>(), 0x1p-30F);
  };
  const LossScaleOptions scale;
  const std::vector<DataParallelOptions> all = {
      {},
      {.loss_scale = scale},
      {.shard_optimizer = true, .loss_scale = scale},
      {.gradient_hooks = {sees_no_scale}, .loss_scale = scale},
      {.optimizer_state = StateOf({}), .loss_scale = scale}};
  for (const DataParallelOptions& options : all) {
    const at::Tensor weight = at::zeros({3}).requires_grad_();
    torch::optim::SGD stock({weight}, 0x1p30);
    OwnSgd own({weight}, 0x1p30);
    const auto backward = [&](Step& step, DataParallel& replica) {
      replica.Scale(TinyLoss(weight, step, /*spike=*/options.loss_scale ? 2 : 0)).backward();
    };
    ASSERT_OK(TrainFused({weight}, options.optimizer_state ? own : stock, options, {.last_step = 4},
                         backward));
    EXPECT_EQ(weight[0].item<float>(), options.loss_scale ? -3 : 0);
  }
}

TEST_F(LossScaleTest, TheScaleAndItsCountComeBackFromThisRunAndFromAStoredOne) {
  // Returns the scales of the steps that it makes, in units of 2^15.
  const auto train_to = [](const std::filesystem::path& run_dir, int64_t last_step) {
    std::vector<float> scales;
    const at::Tensor weight = at::zeros({3}).requires_grad_();
    torch::optim::SGD sgd({weight}, 1);
    const auto backward = [&](Step& step, DataParallel& replica) {
      scales.push_back(replica.Scale(at::ones({})).item<float>() / 0x1p15F);
      replica.Scale(TinyLoss(weight, step, /*spike=*/2)).backward();
    };
    EXPECT_OK(TrainFused({weight}, sgd, {.loss_scale = LossScaleOptions{.growth_interval = 3}},
                         {.run_dir = run_dir, .last_step = last_step, .sinks = Sinks()}, backward));
    return scales;
  };
  const TempDirectory folder;
  EXPECT_THAT(train_to(folder / "own", 3), ::testing::ElementsAre(2, 2, 1));
  CopyStoredRun("loss-scale-run-v1", folder / "stored",
                [&](const std::filesystem::path& sample) { train_to(sample, 3); });
  for (const char* run : {"own", "stored"}) {
    EXPECT_THAT(train_to(folder / run, 7), ::testing::ElementsAre(1, 1, 2, 2));
  }
}

TEST_F(LossScaleTest, SlipsAreRefusedWithTheRemedy) {
  const auto train = [](at::ScalarType dtype, const LossScaleOptions& scale) {
    const at::Tensor weight = RampOf(3, dtype);
    torch::optim::SGD sgd({weight}, 1);
    return TrainFused({weight}, sgd, {.loss_scale = scale}, {.last_step = 1},
                      [&](Step& step, DataParallel&) { TinyLoss(weight, step).backward(); });
  };
  using enum absl::StatusCode;
  EXPECT_THAT(train(at::kFloat, {}), FailsWith(kFailedPrecondition, "replica.Scale(loss)"));
  EXPECT_THAT(train(at::kHalf, {}), FailsWith(kInvalidArgument, "float16 and has no master"));
  EXPECT_THAT(train(at::kFloat, {.initial = 1000}), FailsWith(kInvalidArgument, "a power of two"));
}

}  // namespace
}  // namespace convoy::test
