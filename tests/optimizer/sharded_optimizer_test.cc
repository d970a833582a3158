// tests/adapters compares the rules with libtorch's, and tests/gpu the GPU with the host.
#include "convoy/optimizer/sharded_optimizer.h"

#include <cmath>
#include <vector>

#include "convoy/session_manager/saver.h"
#include "convoy/session_manager/session.h"
#include "convoy/testing/temp_directory.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using Floats = std::vector<float>;
using ::testing::FloatNear;
using ::testing::Pointwise;

// A matrix that no number of ranks divides, a vector that only the first ranks get a slice of, and
// a scalar.
constexpr size_t kMatrix = 37 * 11;
constexpr size_t kAll = kMatrix + 20 + 1;

constexpr AdamRule kAdamW{.learning_rate = 0.05, .weight_decay = 0.5, .decoupled_decay = true};

// The mean over the ranks.
float GradientOf(float weight, size_t index, int64_t step) {
  return weight + std::sin(static_cast<float>(index * step));
}

Floats InitialWeights() {
  Floats weights(kAll);
  for (size_t i = 0; i < kAll; ++i) weights[i] = std::cos(static_cast<float>(i));
  return weights;
}

class Trainer {
 public:
  Trainer(Job& job, const ShardedOptimizerOptions& options) : scaffold(job) {
    const auto parameter = [&](const char* name, size_t first, const Shape& shape, bool decays) {
      return ShardedOptimizer::Parameter{.name = name,
                                         .weights = {&weights[first], {DType::kF32, shape}},
                                         .gradient = {&gradients_[first], {DType::kF32, shape}},
                                         .decays = decays};
    };
    auto optimizer = ShardedOptimizer::Create(scaffold,
                                              {parameter("matrix", 0, {37, 11}, true),
                                               parameter("vector", kMatrix, {20}, false),
                                               parameter("scalar", kAll - 1, {}, false)},
                                              options)
                         .value();
    train_ = scaffold.AddTrainOp("train", [this, optimizer, &job](Step& step) mutable {
      ++steps;
      const auto offset = static_cast<float>((2 * job.rank()) - (job.size() - 1));
      for (size_t i = 0; i < kAll; ++i) gradients_[i] = GradientOf(weights[i], i, steps) + offset;
      if (steps == poisoned_step && job.is_chief()) gradients_[kMatrix - 1] = NAN;
      optimizer.SetReady(step, 0);
      optimizer.Update(step);
      return step.gradients_finite();
    });
    scaffold.AddVariable("steps", steps);
  }

  // Returns whether the last step was finite.
  bool TrainUntil(int64_t last_step) {
    const std::shared_ptr<Session> session = Session::Create(scaffold);
    bool finite = true;
    while (steps < last_step) finite = session->Run(train_).value();
    return finite;
  }

  Scaffold scaffold;
  Floats weights = InitialWeights();
  int64_t steps = 0;
  int64_t poisoned_step = 0;

 private:
  Floats gradients_ = Floats(kAll);
  Op<bool> train_;
};

// By the textbook, in doubles.
Floats ClippedAdamW(int64_t steps, double max_norm) {
  Floats weights = InitialWeights();
  std::vector<double> means(kAll);
  std::vector<double> squares(kAll);
  for (int64_t step = 1; step <= steps; ++step) {
    double norm = 0;
    for (size_t i = 0; i < kAll; ++i) norm = std::hypot(norm, GradientOf(weights[i], i, step));
    for (size_t i = 0; i < kAll; ++i) {
      const double gradient = GradientOf(weights[i], i, step) * std::min(1.0, max_norm / norm);
      means[i] = (0.9 * means[i]) + (0.1 * gradient);
      squares[i] = (0.999 * squares[i]) + (0.001 * gradient * gradient);
      const double direction = means[i] / (1 - std::pow(0.9, step)) /
                               (std::sqrt(squares[i] / (1 - std::pow(0.999, step))) + 0.01);
      weights[i] -= static_cast<float>(0.05 * (direction + (i < kMatrix ? 0.5 * weights[i] : 0)));
    }
  }
  return weights;
}

TEST(ShardedOptimizerTest, ClipsAndStepsAsTheTextbookDoesOnAnyRanksAndHosts) {
  AdamRule rule = kAdamW;
  rule.epsilon = 0.01;  // So that the gradients' scale matters.
  for (const auto& [ranks, ranks_per_host] : {std::pair(1, 0), {3, 0}, {5, 2}}) {
    ExpectOnRanks(ranks,
                  [&](Job& job) {
                    Trainer trainer(job, {.rule = rule, .max_gradient_norm = 0.5});
                    trainer.TrainUntil(6);
                    EXPECT_THAT(trainer.weights, Pointwise(FloatNear(1e-4F), ClippedAdamW(6, 0.5)));
                  },
                  {.ranks_per_host = ranks_per_host});
  }
}

TEST(ShardedOptimizerTest, ResumesExactlyAndOnOtherRanksWithinRounding) {
  for (const UpdateRule& rule : {UpdateRule(SgdRule{.momentum = 0.9, .dampening = 0.5}),
                                 UpdateRule(AdamRule{.epsilon = 0.01, .amsgrad = true})}) {
    const TempDirectory run;
    Floats straight;
    ExpectOnRanks(3, [&](Job& job) {
      Trainer trainer(job, {.rule = rule});
      trainer.TrainUntil(3);
      ASSERT_OK(Saver(trainer.scaffold, {.run_dir = run.path()}).Save(3));
      trainer.TrainUntil(6);
      if (job.is_chief()) straight = trainer.weights;
    });
    for (const int ranks : {3, 1, 4}) {
      ExpectOnRanks(ranks, [&](Job& job) {
        Trainer trainer(job, {.rule = rule});
        ASSERT_THAT(Saver(trainer.scaffold, {.run_dir = run.path()}).Restore(), IsOkAndHolds(3));
        trainer.TrainUntil(6);
        EXPECT_THAT(trainer.weights, Pointwise(FloatNear(ranks == 3 ? 0 : 1e-5F), straight));
      });
    }
  }
}

TEST(ShardedOptimizerTest, ACheckpointOfAnotherKindOfRuleIsRefused) {
  const TempDirectory run;
  Job job = MakeSoloJob();
  Trainer adam(job, {.rule = kAdamW});
  adam.TrainUntil(1);
  ASSERT_OK(Saver(adam.scaffold, {.run_dir = run.path()}).Save(1));
  Trainer sgd(job, {});
  EXPECT_THAT(Saver(sgd.scaffold, {.run_dir = run.path()}).Restore(),
              FailsWith(absl::StatusCode::kFailedPrecondition,
                        "'optimizer/state/matrix/exp_avg' F32[37, 11]"));
}

TEST(ShardedOptimizerTest, ANanInAnotherRanksSliceLeavesAllWeightsAlone) {
  ExpectOnRanks(2, [](Job& job) {
    Trainer trainer(job, {.rule = kAdamW});
    trainer.poisoned_step = 1;
    EXPECT_FALSE(trainer.TrainUntil(1));
    EXPECT_EQ(trainer.weights, InitialWeights());
    EXPECT_TRUE(trainer.TrainUntil(2));
  });
}

TEST(ShardedOptimizerTest, BadParametersAndRulesAreRefusedByName) {
  Job job = MakeSoloJob();
  Floats two(2);
  Floats three(3);
  Floats gradient(2);
  std::vector<int32_t> whole(2);
  const auto create = [&](const TensorView& weights, const ShardedOptimizerOptions& options = {}) {
    Scaffold scaffold(job);
    return ShardedOptimizer::Create(scaffold, {{"w", weights, gradient}}, options).status();
  };
  const auto refused = [](const char* text) {
    return FailsWith(absl::StatusCode::kInvalidArgument, text);
  };
  EXPECT_THAT(create(three), refused("'w' is F32[3], but its gradient is F32[2]"));
  EXPECT_THAT(create(whole), refused("'w' is I32[2]"));
  EXPECT_THAT(create(two, {.rule = AdamRule{.beta2 = 1}}), refused("beta2 is 1"));
  EXPECT_THAT(create(two, {.rule = SgdRule{.learning_rate = NAN}}), refused("learning_rate is"));
  EXPECT_THAT(create(two, {.max_gradient_norm = 0}), refused("Give one above 0"));
  EXPECT_THAT(create(gradient), refused("by the weights of 'w' and the gradient of 'w'"));

  Scaffold scaffold(job);
  const std::span all(three);
  EXPECT_THAT(ShardedOptimizer::Create(scaffold,
                                       {{"a", all.first(2), two}, {"b", all.last(2), gradient}}, {})
                  .status(),
              refused("by the weights of 'a' and the weights of 'b'"));
}

TEST(ShardedOptimizerTest, ANewLearningRateAppliesUnlessCreateWouldRefuseIt) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  float weight = 0;
  float gradient = 3;
  auto sgd = ShardedOptimizer::Create(scaffold, {{"w", weight, gradient}}, {}).value();
  sgd.SetLearningRate(2);
  EXPECT_THROW(sgd.SetLearningRate(NAN), absl::BadStatusOrAccess);
  EXPECT_THROW(sgd.SetLearningRate(-1), absl::BadStatusOrAccess);
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) { sgd.Update(step); });
  ASSERT_OK(Session::Create(scaffold)->Run(train));
  EXPECT_EQ(weight, -6);
}

}  // namespace
}  // namespace convoy::test
