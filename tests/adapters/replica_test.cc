// A DataParallel on one rank: slips in its use, and changes to a run that is under way.
#include <ATen/Functions.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/sgd.h>

#include <cmath>

#include "convoy/checkpoint/tensor_source.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/session_manager/warm_start.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/data_parallel.h"
#include "convoy/torch/modules.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

// One weight under two names. Each update takes 1 off it.
struct TiedLearner {
  explicit TiedLearner(const DataParallelOptions& options = {})
      : replica(DataParallel::Create(scaffold, {{{"w", weight}, {"tied", weight}}}, sgd, options)
                    .value()) {}

  absl::Status Learn(const TrainingOptions& options, const std::function<void(Step&)>& update) {
    const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
      weight.sum().backward();
      update(step);
    });
    return Train(scaffold, train, options);
  }
  absl::Status Learn(const TrainingOptions& options) {
    return Learn(options, [&](Step& step) { replica.Update(step); });
  }

  std::shared_ptr<RecordingLogger> log = std::make_shared<RecordingLogger>();
  Job job = MakeSoloJob({.logger = log});
  at::Tensor weight = at::zeros({1}).requires_grad_();
  torch::optim::SGD sgd{std::vector{weight}, torch::optim::SGDOptions(1)};
  Scaffold scaffold{job};
  DataParallel replica;
};

TEST(ReplicaTest, AGroupThatIsAddedToTheOptimizerLaterFailsTheStep) {
  TiedLearner learner;
  learner.sgd.add_param_group(std::vector{at::zeros({1}).requires_grad_()});
  EXPECT_THAT(learner.Learn({.last_step = 1}),
              FailsWith(absl::StatusCode::kFailedPrecondition, "groups have changed"));
}

TEST(ReplicaTest, SteppingTheOptimizerDirectlyDrawsOneWarningAndAccumulatingNone) {
  const auto warnings = [](int times) {
    return ::testing::Contains(::testing::HasSubstr("Call Update(step)")).Times(times);
  };
  TiedLearner direct;
  EXPECT_OK(direct.Learn({.last_step = 4}, [&](Step& /*step*/) { direct.sgd.step(); }));
  EXPECT_THAT(direct.log->lines(), warnings(1));

  TiedLearner patient;
  EXPECT_OK(patient.Learn({.last_step = 7}, [&](Step& step) {
    if (step.number() % 3 == 0) patient.replica.Update(step);
  }));
  EXPECT_THAT(patient.log->lines(), warnings(0));
}

TEST(ReplicaTest, AnAverageJoinsARunAndIsSavedUnderEveryName) {
  const TempDirectory run;
  ASSERT_OK(TiedLearner().Learn({.run_dir = run.path(), .last_step = 2}));
  ASSERT_OK(TiedLearner({.average_decay = 0.5}).Learn({.run_dir = run.path(), .last_step = 4}));
  const auto saved = OpenTensorSource(run.path()).value();
  for (const char* name : {"model_average/w", "model_average/tied"}) {
    float average = 0;
    ASSERT_OK(saved->Read(name, std::as_writable_bytes(std::span(&average, 1))));
    EXPECT_FLOAT_EQ(average, ((-3 * 0.5F) - 4) / 1.5F);
  }
}

TEST(ReplicaTest, AWarmStartOfEitherNameOfTiedWeightsFillsBoth) {
  const TempDirectory run;
  ASSERT_OK(TiedLearner().Learn({.run_dir = run.path(), .last_step = 5}));
  for (const char* skipped : {"w", "tied"}) {
    TiedLearner learner;
    learner.scaffold.startup().init_fn =
        WarmStartFrom(run.path(), {.into = "model/", .source_prefix = "model/", .skip = {skipped}});
    ASSERT_OK(learner.Learn({.last_step = 1}));
    EXPECT_EQ(learner.weight.item<float>(), -6);
  }
}

TEST(ReplicaTest, AWarmStartNeedsOnlyOneNameOfTiedWeightsInItsSource) {
  const TempDirectory folder;
  for (const char* stored : {"w", "tied"}) {
    ASSERT_OK(SaveWeights(ModelTensors{.parameters = {{stored, at::full({1}, 9.0)}}},
                          folder / "model.safetensors"));
    TiedLearner learner;
    learner.scaffold.startup().init_fn = WarmStartFrom(folder.path(), {.into = "model/"});
    ASSERT_OK(learner.Learn({.last_step = 1}));
    EXPECT_EQ(learner.weight.item<float>(), 8);
  }
}

TEST(ReplicaTest, AnAverageLeavesARun) {
  const TempDirectory run;
  ASSERT_OK(TiedLearner({.average_decay = 0.5}).Learn({.run_dir = run.path(), .last_step = 2}));
  TiedLearner without;
  ASSERT_OK(without.Learn({.run_dir = run.path(), .last_step = 3}));
  EXPECT_EQ(without.weight.item<float>(), -3);
}

TEST(ReplicaTest, SaveWeightsWritesWhatAnEvaluationScoresUnlessToldOtherwise) {
  const TempDirectory folder;
  torch::nn::Module model;
  const at::Tensor weight = model.register_parameter("w", at::zeros({1}));
  torch::optim::SGD sgd(model.parameters(), 1);
  const auto train_and_score = [&](double decay) {
    Job job = MakeSoloJob({});
    Scaffold scaffold(job);
    auto replica = DataParallel::Create(scaffold, model, sgd, {.average_decay = decay}).value();
    const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
      weight.sum().backward();
      replica.Update(step);
    });
    EXPECT_OK(Train(scaffold, train, {.last_step = 2}));
    const auto score = [&](EvaluationBatch& batch) { batch.Log("w", weight.item<double>()); };
    return static_cast<float>(Evaluate(scaffold, {.size = 1, .function = score}).value().at("w"));
  };
  const auto exported = [&](const SaveWeightsOptions& options) {
    EXPECT_OK(SaveWeights(model, folder / "w.safetensors", options));
    float value = 0;
    EXPECT_OK(OpenTensorSource(folder / "w.safetensors")
                  .value()
                  ->Read("w", std::as_writable_bytes(std::span(&value, 1))));
    return value;
  };

  const float scored = train_and_score(0.5);
  EXPECT_FLOAT_EQ(scored, ((-1 * 0.5F) - 2) / 1.5F);
  EXPECT_EQ(exported({}), scored);
  EXPECT_EQ(exported({.averaged = false}), -2);
  weight.detach().fill_(7);
  EXPECT_EQ(exported({}), 7);
  train_and_score(0.5);
  EXPECT_EQ(train_and_score(0), 3);
  EXPECT_EQ(exported({}), 3);
}

TEST(ReplicaTest, AHeadThatIsReplacedAfterCreateIsRefusedBeforeAnyUpdate) {
  for (const bool is_optimized : {false, true}) {
    Job job = MakeSoloJob({});
    torch::nn::Module model;
    model.register_module("head", torch::nn::Linear(2, 2));
    torch::optim::SGD sgd(model.parameters(), 1);
    Scaffold scaffold(job);
    ASSERT_OK(DataParallel::Create(scaffold, model, sgd));
    model.replace_module("head", torch::nn::Linear(2, 3));
    if (is_optimized) sgd.param_groups().front().params() = model.parameters();
    const auto train = scaffold.AddTrainOp("train", [] { ADD_FAILURE() << "A step has begun."; });
    EXPECT_THAT(Train(scaffold, train, {.last_step = 1}),
                FailsWith(absl::StatusCode::kFailedPrecondition, "'head.bias' was added, removed"));
  }
}

TEST(ReplicaTest, ATensorThatJoinsAGroupInAStepIsRefusedBeforeItsUpdate) {
  TiedLearner learner;
  const auto join_and_update = [&](Step& step) {
    learner.sgd.param_groups().front().params().push_back(at::zeros({1}).requires_grad_());
    learner.replica.Update(step);
  };
  EXPECT_THAT(learner.Learn({.last_step = 1}, join_and_update),
              FailsWith(absl::StatusCode::kFailedPrecondition, "groups have changed"));
  EXPECT_EQ(learner.weight.item<float>(), 0);
}

TEST(ReplicaTest, ModelTensorsWithoutASwitchAreEvaluatedWithoutDropoutOrBatchStatistics) {
  TiedLearner learner;
  const at::Tensor x = at::arange(64.0).view({32, 2});
  const auto score = [&](EvaluationBatch& /*batch*/) {
    EXPECT_TRUE(at::dropout(x, 0.5, /*train=*/true).equal(x));
    const auto normalize = [&](const at::Tensor& mean, const at::Tensor& variance) {
      return at::batch_norm(x, {}, {}, mean, variance, /*training=*/true, 0.1, 0, false);
    };
    EXPECT_TRUE(normalize(at::zeros({2}), at::ones({2})).equal(x));
    EXPECT_NEAR(normalize({}, {}).mean().item<double>(), 0, 1e-6);  // It has only the batch's.
  };
  ASSERT_OK(Evaluate(learner.scaffold, {.size = 1, .function = score}));
  EXPECT_FALSE(at::dropout(x, 0.5, /*train=*/true).equal(x));
}

// Two models of one weight each, and a loss that reaches both.
TEST(ReplicaTest, GradientsThatMayBeMeantToAddUpAreNotDroppedInSilence) {
  for (const bool zeroes : {false, true}) {
    TiedLearner fast;
    const at::Tensor weight = at::zeros({1}).requires_grad_();
    torch::optim::SGD sgd(std::vector{weight}, 1);
    auto slow =
        DataParallel::Create(fast.scaffold, {{{"w", weight}}}, sgd, {"slow", "sgd"}).value();
    const auto train = fast.scaffold.AddTrainOp("train", [&](Step& step) {
      if (zeroes) sgd.zero_grad();
      (fast.weight + weight).sum().backward();
      fast.replica.Update(step);
      if (step.number() % 2 == 0) slow.Update(step);
    });
    const absl::Status status = Train(fast.scaffold, train, {.last_step = 4});
    if (zeroes) {
      EXPECT_OK(status);
      EXPECT_EQ(weight.item<float>(), -2);
    } else {
      EXPECT_THAT(status, FailsWith(absl::StatusCode::kFailedPrecondition, "count for 'slow'"));
    }
  }
}

// The result of three steps of LBFGS. If there is a `bad_call`, a step comes before the last in
// which that call of the closure gives a NaN.
at::Tensor SearchWithLbfgs(int bad_call) {
  Job job = MakeSoloJob({});
  const at::Tensor weight = at::linspace(1, 2, 6, at::kDouble).requires_grad_();
  torch::optim::LBFGS lbfgs(std::vector{weight}, torch::optim::LBFGSOptions(0.1).max_iter(3));
  Scaffold scaffold(job);
  auto replica = DataParallel::Create(scaffold, {{{"w", weight}}}, lbfgs).value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    const bool is_bad = bad_call > 0 && step.number() == 3;
    int calls = 0;
    replica.Update(step, [&] {
      at::Tensor loss = (weight * at::arange(1, 7)).pow(4).mean();
      (loss * (is_bad && ++calls == bad_call ? NAN : 1.0)).backward();
      return loss;
    });
    EXPECT_EQ(step.gradients_finite(), !is_bad);
  });
  EXPECT_OK(Train(scaffold, train,
                  {.last_step = bad_call > 0 ? 4 : 3, .on_non_finite = OnNonFinite::kSkip}));
  return weight.detach();
}

TEST(ReplicaTest, AStepOfLbfgsWithANonFiniteGradientLeavesNoTrace) {
  for (const int bad_call : {1, 2, 3}) {
    EXPECT_TRUE(SearchWithLbfgs(bad_call).equal(SearchWithLbfgs(0))) << bad_call;
  }
}

}  // namespace
}  // namespace convoy::test
