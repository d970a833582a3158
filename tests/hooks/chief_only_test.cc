// What a hook on the chief alone can and cannot do.
#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/testing/hook_tester.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::Pair;

TEST(ChiefOnlyTest, ACollectiveIsAnErrorThatSaysSoEvenOnOneRankAndEvenIfIgnored) {
  for (const int ranks : {1, 3}) {
    HookTester tester(ranks, [](Program& program) {
      program.options.chief_only_hooks = {
          PeriodicHook("alone", {.steps = 2}, [](auto& run) { run.Reduce(1).IgnoreError(); })};
    });
    EXPECT_THAT(tester.RunTo(9).status, FailsWith(kInvalidArgument, "runs on the chief alone"));
  }
}

TEST(ChiefOnlyTest, StoppingOrSavingTogetherBecomesAWish) {
  HookTester tester(3, [](Program& program) {
    program.options.save_every = {};
    program.options.chief_only_hooks = {
        PeriodicHook("save", {.steps = 3}, [](auto& run) { run.SaveTogether(); }),
        PeriodicHook("stop", {.steps = 5}, [](auto& run) { run.StopTogether(); })};
  });
  const RunResult result = tester.RunTo(9);
  EXPECT_OK(result.status);
  EXPECT_EQ(result.step, 6);
  EXPECT_TRUE(std::filesystem::exists(tester.run_dir() / "checkpoints/step-4"));
}

TEST(ChiefOnlyTest, AddingStateIsRefused) {
  HookTester tester(2, [](Program& program) {
    program.options.chief_only_hooks = {EarlyStoppingHook({.metric = "x"})};
  });
  EXPECT_THAT(tester.RunTo(1).status, FailsWith(kInvalidArgument, "cannot add state"));
}

TEST(ChiefOnlyTest, AddingAStepListenerIsRefused) {
  HookTester tester(2, [](Program& program) {
    program.options.chief_only_hooks = {LearningRateHook(WarmupAndDecay{1}, [](double) {})};
  });
  EXPECT_THAT(tester.RunTo(1).status, FailsWith(kInvalidArgument, "cannot add a step listener"));
}

TEST(ChiefOnlyTest, FeedingAStepIsRefused) {
  HookTester tester(2, [](Program& program) {
    const auto rate = program.scaffold.AddConstant("rate", 0.1);
    program.options.chief_only_hooks = {FeedHook([rate] { return Feeds{{rate, 0.2}}; })};
  });
  EXPECT_THAT(tester.RunTo(1).status,
              FailsWith(kInvalidArgument, "feeding 'rate' would split the replicas"));
}

// The chief alone fetches the double of a sum over the ranks.
HookTester FetchingASum(int ranks, bool all_fetch_the_sum) {
  return {ranks, [=](Program& program) {
            const auto sum = program.scaffold.AddOp("sum", [](Step& step) {
              double one = 1;
              ThrowIfFailed(step.communicator().AllReduce(one).Wait());
              return one;
            });
            const auto twice = program.scaffold.AddOp("twice", [](double x) { return 2 * x; }, sum);
            const auto log = [=](AfterRunContext& run) { run.Log("twice", run.values()[twice]); };
            program.options.chief_only_hooks = {PeriodicHook("alone", {.steps = 2}, log, {twice})};
            if (all_fetch_the_sum) program.options.hooks = {LoggingHook({sum}, {.steps = 1})};
          }};
}

TEST(ChiefOnlyTest, FetchingWhatNeedsACollectiveIsAnErrorThatSaysSo) {
  for (const int ranks : {1, 3}) {
    const absl::Status status = FetchingASum(ranks, /*all_fetch_the_sum=*/false).RunTo(3).status;
    EXPECT_THAT(status, FailsWith(kInvalidArgument, "op 'sum'"));
    EXPECT_THAT(status, FailsWith(kInvalidArgument, "runs on the chief alone fetches this op"));
  }
}

TEST(ChiefOnlyTest, ItMayFetchWhatFollowsFromACollectiveThatAllMake) {
  HookTester tester = FetchingASum(3, /*all_fetch_the_sum=*/true);
  EXPECT_OK(tester.RunTo(3).status);
  EXPECT_THAT(tester.Scalars("twice"), ElementsAre(Pair(2, 6)));
}

TEST(ChiefOnlyTest, FetchingATrainingOpThatTheOthersDoNotRunIsRefused) {
  HookTester tester(2, [](Program& program) {
    const auto other = program.scaffold.AddTrainOp("other", [] { return 0; });
    program.options.chief_only_hooks = {LoggingHook({other}, {.steps = 1})};
  });
  EXPECT_THAT(tester.RunTo(1).status, FailsWith(kInvalidArgument, "'other' trains, but only one"));
}

TEST(ChiefOnlyTest, LoggingAWatchedMetricIsAnErrorThatSaysSo) {
  for (const int ranks : {1, 3}) {
    HookTester tester(ranks, [](Program& program) {
      program.options.keep_best = KeepBest{.metric = "score"};
      program.options.chief_only_hooks = {
          PeriodicHook("alone", {.steps = 2}, [](auto& run) { run.Log("score", 1); })};
    });
    EXPECT_THAT(tester.RunTo(3).status,
                FailsWith(kInvalidArgument, "a value from a hook that runs on the chief alone"));
  }
}

}  // namespace
}  // namespace convoy::test
