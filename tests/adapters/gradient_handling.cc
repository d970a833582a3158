// Part of torch_equivalence, so run under mpirun: what programs do to gradients and to the memory
// of parameters, which must have the same effect with a whole optimizer and a sharded one.
#include <torch/optim/adamw.h>

#include <algorithm>
#include <filesystem>
#include <functional>

#include "convoy/testing/temp_directory.h"
#include "tests/adapters/workload.h"
#include "tests/support/wait.h"

namespace convoy::test::workloads {
namespace {

// Two vectors that start at 0, and are long enough for every rank to have a slice.
class GradientHandlingTest : public ::testing::TestWithParam<bool> {
 protected:
  static constexpr int64_t kLength = 48;

  // One step of SGD with the rate 1.
  void RunStep(const std::function<void(DataParallel&, Step&)>& before_update,
               bool has_second_model = false) {
    Scaffold scaffold(*job);
    auto replica =
        DataParallel::Create(scaffold, model_, sgd_, {.shard_optimizer = GetParam()}).value();
    const Tensor other = torch::zeros({1}).requires_grad_();
    optim::SGD other_sgd(std::vector{other}, 1);
    if (has_second_model) {
      ASSERT_OK(
          DataParallel::Create(scaffold, {{{"w", other}}}, other_sgd, {"other", "other_sgd"}));
    }
    const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
      before_update(replica, step);
      replica.Update(step);
    });
    auto session = MonitoredTrainingSession(scaffold, {.show_progress = false}).value();
    EXPECT_OK(session.Run(train));
    EXPECT_OK(session.Close());
  }

  Tensor LossWithSlope(double slope) const { return (slope * (a_ + b_)).sum(); }

  // Autograd makes both gradients views of one tensor. Their mean over the ranks is 1.
  Tensor LossWithSharedGradients() const {
    const double slope = 1 + (2 * job->rank()) - (job->size() - 1);
    return ((a_.view({1, -1}) + b_.view({1, -1})) * slope).sum();
  }

  void ExpectAllWeights(double expected) const {
    EXPECT_NEAR((torch::cat({a_, b_}) - expected).abs().max().item<double>(), 0, 1e-12);
  }

  nn::Module model_;
  Tensor a_ = model_.register_parameter("a", torch::zeros({kLength}, torch::kDouble));
  Tensor b_ = model_.register_parameter("b", torch::zeros({kLength}, torch::kDouble));
  optim::SGD sgd_{model_.parameters(), 1};
};

TEST_P(GradientHandlingTest, TheModulesZeroGradForgetsAPass) {
  RunStep([&](DataParallel& /*replica*/, Step& /*step*/) {
    LossWithSlope(100).backward();
    model_.zero_grad(/*set_to_none=*/false);
    LossWithSlope(2).backward();
  });
  ExpectAllWeights(-2);
}

TEST_P(GradientHandlingTest, ZeroingThroughDataForgetsAPass) {
  RunStep([&](DataParallel& /*replica*/, Step& /*step*/) {
    LossWithSlope(100).backward();
    for (const Tensor& parameter : model_.parameters()) parameter.grad().data().zero_();
    LossWithSlope(2).backward();
    LossWithSlope(3).backward();
  });
  ExpectAllWeights(-5);
}

TEST_P(GradientHandlingTest, ZeroingForgetsAPassAndWhatWasAccumulatedAfterIt) {
  RunStep([&](DataParallel& replica, Step& /*step*/) {
    LossWithSlope(100).backward();
    replica.Accumulate(LossWithSlope(10));
    for (const Tensor& parameter : model_.parameters()) parameter.grad().zero_();
    LossWithSlope(2).backward();
  });
  ExpectAllWeights(-2);
}

TEST_P(GradientHandlingTest, ARankWithNoSampleNeedNotZero) {
  RunStep([&](DataParallel& replica, Step& step) {
    LossWithSlope(100).backward();
    step.set_samples(job->is_chief() ? 1 : 0);
    if (job->is_chief()) sgd_.zero_grad();
    replica.Accumulate(LossWithSlope(2));
  });
  ExpectAllWeights(-2);
}

TEST_P(GradientHandlingTest, AccumulatedGradientsMayShareMemory) {
  RunStep([&](DataParallel& replica, Step& /*step*/) {
    replica.Accumulate(LossWithSharedGradients());
  });
  ExpectAllWeights(-1);
}

TEST_P(GradientHandlingTest, GradientsMayShareMemoryBesideASecondModel) {
  RunStep([&](DataParallel& /*replica*/, Step& /*step*/) { LossWithSharedGradients().backward(); },
          /*has_second_model=*/true);
  ExpectAllWeights(-1);
}

TEST_P(GradientHandlingTest, WeightsThatAreTiedBySetDataGetBothUpdates) {
  b_.set_data(a_);
  RunStep([&](DataParallel& /*replica*/, Step& /*step*/) { LossWithSlope(2).backward(); });
  ExpectAllWeights(-4);
}

INSTANTIATE_TEST_SUITE_P(Sharded, GradientHandlingTest, ::testing::Bool());

TEST(ShardingTest, WeightsThatShareMemoryInAnotherOrderAreRefused) {
  nn::Sequential model{nn::Linear(4, 8), nn::Linear(8, 4)};
  model->parameters()[2].set_data(model->parameters()[0].t());
  optim::SGD sgd(model->parameters(), 1);
  Scaffold scaffold(*job);
  EXPECT_THAT(DataParallel::Create(scaffold, *model, sgd, {.shard_optimizer = true}).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "'0.weight' and '1.weight' share"));
}

// Has masters, moments, and a parameter without elements.
struct Interrupted final : Workload {
  Interrupted() {
    model_ = Mlp(torch::kFloat);
    empty = model_->register_parameter("empty", torch::zeros({0, 3}));
    optimizer_ = std::make_unique<optim::AdamW>(options_.masters.For(model_->parameters()),
                                                optim::AdamWOptions(0.05).amsgrad(true));
    model_->to(torch::kBFloat16);
    set_sharded(true);
  }

  void StepTogether(Step& step, const Tensor& x) override {
    const Tensor loss = ErrorOf(model_->forward(x.to(torch::kBFloat16)), x) + empty.sum();
    loss.backward();
    replica_->Update(step);
    if (step.number() != failing_step) return;
    failing_step = 0;
    ThrowIfFailed(absl::UnavailableError("The network is down."));
  }

  Tensor empty;
  int64_t failing_step = 0;
};

TEST(ShardingTest, MastersThatAreSlicesAreRefusedForAnotherReplica) {
  Interrupted workload;
  ASSERT_OK(Train(workload, {.last_step = 1}));
  EXPECT_THAT([&] { Train(workload, {.last_step = 1}).IgnoreError(); },
              ::testing::Throws<absl::BadStatusOrAccess>(::testing::Property(
                  &absl::BadStatusOrAccess::status,
                  FailsWith(absl::StatusCode::kInvalidArgument, "cut it to a slice"))));
}

// Back to the initial state, whose masters are whole, and to a checkpoint, where they are slices.
TEST(ShardingTest, ARecoveryEndsWithTheBitsOfAStraightRun) {
  const auto straight = Make<Interrupted>(0);
  ASSERT_OK(Train(*straight, {.last_step = kSteps}));
  for (const bool saves : {false, true}) {
    const TempDirectory own;
    const std::string run_dir = job->communicator().BroadcastString(own.path()).value();
    torch::manual_seed(0);
    Interrupted workload;
    workload.failing_step = 5;
    ASSERT_OK(Train(workload, {.run_dir = saves ? run_dir : "",
                               .last_step = kSteps,
                               .save_every = {.steps = 3},
                               .recovery = {.backoff = absl::ZeroDuration()}}));
    EXPECT_EQ(workload.failing_step, 0);
    for (size_t i = 0; i < workload.Trained().size(); ++i) {
      EXPECT_TRUE(workload.Trained()[i].equal(straight->Trained()[i])) << "tensor " << i;
    }
    EXPECT_OK(job->communicator().Barrier().Wait());
  }
}

// The other ranks update their slices only after the chief's Update has returned.
TEST(OverlapGatherTest, UpdateReturnsEarlyAndTheWeightsAreWholeWhenTheyAreRead) {
  const TempDirectory own;
  const std::filesystem::path folder = job->communicator().BroadcastString(own.path()).value();
  const Tensor weights = torch::zeros({64}).requires_grad_();
  optim::SGD sgd(std::vector{weights}, 1);
  Scaffold scaffold(*job);
  const DataParallelOptions options{.shard_optimizer = true, .overlap_gather = true};
  auto replica = DataParallel::Create(scaffold, {{{"w", weights}}}, sgd, options).value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    const std::filesystem::path returned = folder / std::to_string(step.number());
    weights.sum().backward();
    EXPECT_TRUE(job->is_chief() || WaitUntil([&] { return std::filesystem::exists(returned); }));
    replica.Update(step);
    if (job->is_chief()) std::filesystem::create_directory(returned);
    if (step.number() == 1) {
      EXPECT_EQ(weights.max().item<float>(), -1);
    } else {
      replica.AwaitUpdate();
      EXPECT_EQ(std::count(weights.data_ptr<float>(), weights.data_ptr<float>() + 64, -2), 64);
    }
  });
  EXPECT_OK(convoy::Train(scaffold, train, {.last_step = 2, .show_progress = false}));
}

}  // namespace
}  // namespace convoy::test::workloads
