// A DataParallel on one rank: slips in its use, and changes to a run that is under way.
#include <ATen/ops/zeros.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include "convoy/checkpoint/tensor_source.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/session_manager/warm_start.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/data_parallel.h"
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

// Trains two groups, of which the second has `rate`, and returns the warnings about rates.
template <typename Optimizer, typename Options>
std::vector<std::string> RateWarnings(const TempDirectory& run, double rate, bool fits) {
  const auto log = std::make_shared<RecordingLogger>();
  Job job = MakeSoloJob({.logger = log});
  const at::Tensor first = at::zeros({1}).requires_grad_();
  const at::Tensor second = at::zeros({1}).requires_grad_();
  Optimizer optimizer(std::vector{first}, Options(1));
  optimizer.add_param_group({std::vector{second}, std::make_unique<Options>(rate)});
  Scaffold scaffold(job);
  auto replica = DataParallel::Create(scaffold, {{{"a", first}, {"b", second}}}, optimizer).value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    (first + second).sum().backward();
    replica.Update(step);
  });
  EXPECT_EQ(Train(scaffold, train, {.run_dir = run.path(), .last_step = 1}).ok(), fits);
  std::vector<std::string> lines = log->lines();
  std::erase_if(lines, [](const std::string& line) {
    return line.find("saved learning rate") == std::string::npos;
  });
  return lines;
}

TEST(ReplicaTest, OnlyARateThatAResumeReplacesDrawsAWarning) {
  using ::testing::IsEmpty;
  const auto with_sgd = RateWarnings<torch::optim::SGD, torch::optim::SGDOptions>;
  const auto with_adam = RateWarnings<torch::optim::Adam, torch::optim::AdamOptions>;
  const TempDirectory run;
  EXPECT_THAT(with_sgd(run, 0.5, /*fits=*/true), IsEmpty());
  EXPECT_THAT(with_sgd(run, 0.5, /*fits=*/true), IsEmpty());
  EXPECT_THAT(with_sgd(run, 0.25, /*fits=*/true),
              ::testing::ElementsAre(::testing::HasSubstr(
                  "Group 1 of 'optimizer' keeps its saved learning rate, 0.5. The run began with "
                  "0.5, and the program now gives 0.25")));
  EXPECT_THAT(with_adam(run, 0.25, /*fits=*/false), IsEmpty());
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

}  // namespace
}  // namespace convoy::test
