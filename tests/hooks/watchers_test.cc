// Early stopping, and keeping the best checkpoints.
#include <cmath>
#include <set>
#include <vector>

#include "checkpoint/internal/manifest.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/testing/hook_tester.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::set<int> StepsKept(const HookTester& tester) {
  std::set<int> steps;
  for (const auto& entry : std::filesystem::directory_iterator(tester.run_dir() / "checkpoints")) {
    steps.insert(std::stoi(entry.path().filename().string().substr(sizeof("step"))));
  }
  return steps;
}

// Logs values[i] as "score" in step 10 * (i + 1).
std::shared_ptr<Hook> Scores(const std::vector<double>& values) {
  return PeriodicHook("scores", {.steps = 10}, [values](AfterRunContext& run) {
    run.Log("score", values.at((run.global_step() / 10) - 1));
  });
}

TEST(EarlyStoppingTest, ItsBestAndItsCountSurviveARestart) {
  HookTester tester(2, [](Program& program) {
    program.options.save_every = {.steps = 10};
    program.options.hooks = {EarlyStoppingHook({.metric = "score", .patience = 5, .min_gain = 0.1}),
                             Scores({5, 3, 4, NAN, 2.95, 3.5, 3.2, 1})};
  });
  EXPECT_EQ(tester.CrashAfter(55).step, 55);  // After three without a gain.
  const RunResult result = tester.RunTo(1000);
  EXPECT_OK(result.status);
  EXPECT_EQ(result.step, 70);
  EXPECT_THAT(result.log, Contains(HasSubstr("score has not improved on 3, of step 20, in 5")));
  EXPECT_EQ(tester.RunTo(1000).step, 70);
}

TEST(EarlyStoppingTest, CanJoinARunAndWarnsOfAMetricThatNeverComes) {
  Hooks hooks;
  HookTester tester(1, [&](Program& program) { program.options.hooks = hooks; });
  ASSERT_OK(tester.RunTo(1).status);
  hooks = {EarlyStoppingHook({.metric = "typo"})};
  EXPECT_THAT(tester.RunTo(2).log, Contains(HasSubstr("has seen no value of 'typo'")));
}

TEST(KeepBestTest, TheBestCheckpointsOutliveRetentionAndARestart) {
  HookTester tester(2, [](Program& program) {
    program.options.save_every = {.steps = 7};
    program.options.checkpoints.keep_last = 1;
    program.options.keep_best = KeepBest{.metric = "score", .higher_is_better = true, .count = 2};
    program.options.hooks = {Scores({1, 9, 5, 2, 6, 3})};
  });
  ASSERT_OK(tester.CrashAfter(36).status);
  ASSERT_OK(tester.RunTo(65).status);
  EXPECT_THAT(StepsKept(tester), ElementsAre(20, 50, 65));
}

TEST(EarlyStoppingTest, WatchesTheLossOrAnOpsMetricOverAllRanks) {
  for (const char* metric : {"loss", "logged"}) {
    HookTester tester(2, [&](Program& program) {
      program.options.hooks = {
          EarlyStoppingHook({.metric = metric, .patience = 2, .every = {.steps = 3}})};
      program.loss = [](Step& step) {
        const double loss = step.job().rank() * std::abs(static_cast<double>(step.number()) - 7);
        step.Log("logged", loss);
        return loss;
      };
    });
    const RunResult result = tester.RunTo(99);
    EXPECT_EQ(result.step, 12);
    EXPECT_THAT(result.log, ElementsAre(HasSubstr("has not improved on 0.5, of step 6")));
  }
}

TEST(EarlyStoppingTest, ANameThatBothAnOpAndAHookLogIsRefused) {
  HookTester tester(2, [](Program& program) {
    program.options.hooks = {
        EarlyStoppingHook({.metric = "loss", .every = {.steps = 3}}),
        PeriodicHook("mine", {.steps = 2}, [](auto& run) { run.Log("loss", 1); })};
  });
  EXPECT_THAT(tester.RunTo(9).status, FailsWith(kInvalidArgument, "Both an op and a hook log"));
}

TEST(EarlyStoppingTest, BeginsAfreshWithAnotherDirectionAndCanLeaveARun) {
  std::optional<EarlyStopping> stopping = EarlyStopping{.metric = "score", .patience = 1};
  HookTester tester(1, [&](Program& program) {
    program.options.hooks = {Scores({8, 9, 1, 2, 0, 0})};
    if (stopping) program.options.hooks.push_back(EarlyStoppingHook(*stopping));
  });
  EXPECT_EQ(tester.RunTo(60).step, 20);
  stopping->higher_is_better = true;
  EXPECT_EQ(tester.RunTo(60).step, 50);
  stopping.reset();
  EXPECT_EQ(tester.RunTo(60).step, 60);
}

// The score is least in step 3.
void LogScore(HookContext& context) {
  context.Log("score", std::abs(static_cast<double>(context.global_step()) - 3));
}

TEST(KeepBestTest, AValueLoggedInAfterStepBelongsToThatStepsCheckpoint) {
  struct LateLogger final : Hook {
    absl::Status AfterStep(HookContext& context) override {
      LogScore(context);
      return absl::OkStatus();
    }
  };
  HookTester tester(2, [](Program& program) {
    program.options.save_every = {.steps = 5};
    program.options.checkpoints.keep_last = 1;
    program.options.keep_best = KeepBest{.metric = "score"};
    program.options.hooks = {std::make_shared<LateLogger>(),
                             EarlyStoppingHook({.metric = "score", .patience = 4})};
  });
  ASSERT_OK(tester.CrashAfter(5).status);
  EXPECT_EQ(tester.RunTo(99).step, 7);
  EXPECT_THAT(StepsKept(tester), ElementsAre(3, 7));
}

TEST(KeepBestTest, AValueLoggedAfterTheCheckpointIsRefusedOnceTheRunIsSaved) {
  struct Listener final : CheckpointListener {
    absl::Status AfterSave(HookContext& context) override {
      LogScore(context);
      return absl::OkStatus();
    }
  };
  HookTester tester(2, [](Program& program) {
    program.options.save_every = {.steps = 3};
    program.options.checkpoints.keep_last = 1;
    program.options.checkpoint_listeners = {std::make_shared<Listener>()};
    program.options.keep_best = KeepBest{.metric = "score"};
  });
  EXPECT_THAT(tester.RunTo(8).status, FailsWith(kInvalidArgument, "step 3 was over, too late"));
  EXPECT_THAT(StepsKept(tester), ElementsAre(4));
}

// The evaluation "eval" runs every 15 steps, and "test" only at the end. Step 20 scores best.
class KeepBestAtTheEndTest : public ::testing::Test {
 protected:
  void SetUpProgram(Program& program) const {
    const auto step = std::make_shared<int64_t>();
    program.loss = [step](Step& now) { return *step = now.number(); };
    const auto score = [step](EvaluationBatch& batch) {
      batch.Log("loss", std::abs(static_cast<double>(*step) - 20));
    };
    program.options.hooks = {EvaluationHook({.size = 2, .function = score}, {.steps = 15}),
                             EvaluationHook({.size = 2, .function = score, .name = "test"}, {})};
    program.options.save_every = {.steps = 10};
    program.options.checkpoints.keep_last = 1;
    program.options.keep_best = KeepBest{.metric = metric_};
  }

  std::optional<double> MetricOf(const std::string& checkpoint) const {
    const auto folder = tester_.run_dir() / "checkpoints" / checkpoint;
    return ReadManifest(*MakePosixFileSystem(), folder).value().metric;
  }

  std::string metric_ = "eval/loss";
  HookTester tester_{2, [this](Program& program) { SetUpProgram(program); }};
};

TEST_F(KeepBestAtTheEndTest, TheClosingValueCountsThoughItsStepWasAlreadySaved) {
  ASSERT_OK(tester_.RunTo(20).status);
  EXPECT_EQ(MetricOf("step-15"), 5);
  EXPECT_EQ(MetricOf("step-20"), 0);
  ASSERT_OK(tester_.RunTo(40).status);
  EXPECT_THAT(StepsKept(tester_), ElementsAre(20, 40));
}

TEST_F(KeepBestAtTheEndTest, AnEvaluationThatRunsOnlyThenCanBeWatched) {
  metric_ = "test/loss";
  const RunResult result = tester_.RunTo(23);
  ASSERT_OK(result.status);
  EXPECT_THAT(result.log, ::testing::Not(Contains(HasSubstr("has seen no value"))));
  EXPECT_EQ(MetricOf("step-23"), 3);
}

TEST_F(KeepBestAtTheEndTest, ANameThatItDoesNotLogIsRefused) {
  metric_ = "test/lost";
  EXPECT_THAT(tester_.RunTo(23).status, FailsWith(kInvalidArgument, "It watches 'test/lost'"));
}

class KeepBestChangesTest : public ::testing::Test {
 protected:
  KeepBest best_{.metric = "score"};
  HookTester tester_{2, [this](Program& program) {
                       program.options.save_every = {};
                       program.options.checkpoints.keep_last = 1;
                       program.options.keep_best = best_;
                       program.options.hooks = {Scores({1, 5, 3, 4, 2, 6})};
                       program.loss = [](Step& step) { return 100 + step.number(); };
                     }};
};

TEST_F(KeepBestChangesTest, TheCountMayRiseAndFall) {
  ASSERT_OK(tester_.RunTo(25).status);
  best_.count = 3;
  ASSERT_OK(tester_.RunTo(45).status);
  EXPECT_THAT(StepsKept(tester_), ElementsAre(10, 30, 40, 45));
  best_.count = 2;
  ASSERT_OK(tester_.RunTo(65).status);
  EXPECT_THAT(StepsKept(tester_), ElementsAre(10, 50, 65));
}

TEST_F(KeepBestChangesTest, AMisspeltMetricDoesNotCostTheBestSoFar) {
  ASSERT_OK(tester_.RunTo(25).status);
  best_.metric = "socre";
  ASSERT_OK(tester_.RunTo(35).status);
  EXPECT_THAT(StepsKept(tester_), ElementsAre(10, 35));
}

TEST_F(KeepBestChangesTest, AnotherMetricIsNotComparedWithTheOldValues) {
  ASSERT_OK(tester_.RunTo(25).status);
  best_ = {.metric = "loss", .every = {.steps = 10}};
  ASSERT_OK(tester_.RunTo(55).status);
  EXPECT_THAT(StepsKept(tester_), ElementsAre(30, 55));
}

}  // namespace
}  // namespace convoy::test
