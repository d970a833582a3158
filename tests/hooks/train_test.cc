// Train, and what a whole program gives it: a warm start and threads.
#include <atomic>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>

#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/session_manager/warm_start.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/temp_directory.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;

// Adds 1 to a saved weight in each step.
struct Counter {
  explicit Counter(JobOptions options = {}) : job(MakeSoloJob(std::move(options))) {
    scaffold.AddVariable("weight", weight);
  }

  Job job;
  Scaffold scaffold{job};
  double weight = 0;
  std::function<void(Step&)> in_step = [](Step& /*step*/) {};
  const Op<double> train = scaffold.AddTrainOp("loss", [this](Step& step) {
    in_step(step);
    return ++weight;
  });
};

TEST(TrainTest, SavesInTheJobsDirectoryUnlessItIsGivenAnother) {
  const TempDirectory folder;
  Counter counter({.default_run_dir = folder / "job"});
  ASSERT_OK(Train(counter.scaffold, counter.train, {.run_dir = folder / "own", .last_step = 2}));
  ASSERT_OK(Train(counter.scaffold, counter.train, {.last_step = 3}));
  EXPECT_TRUE(exists(folder / "own/checkpoints/step-2"));
  EXPECT_TRUE(exists(folder / "job/checkpoints/step-3"));
  EXPECT_EQ(counter.weight, 5);
}

TEST(TrainTest, RefusesAnOpThatMakesNoStep) {
  Counter counter;
  EXPECT_THAT(Train(counter.scaffold, counter.scaffold.AddConstant("one", 1)),
              FailsWith(kInvalidArgument, "Op 'one' makes no step"));
  EXPECT_THAT(Train(counter.scaffold, AnyOp()), FailsWith(kInvalidArgument, "a null op"));
}

TEST(TrainTest, AWarmStartNeedsItsSourceOnlyForAFreshRun) {
  const TempDirectory folder;
  const auto train = [&](const char* run, const char* source, int64_t last_step) {
    Counter counter({.default_run_dir = folder / run});
    if (source != nullptr) counter.scaffold.startup().init_fn = WarmStartFrom(folder / source);
    const absl::Status status = Train(counter.scaffold, counter.train, {.last_step = last_step});
    return status.ok() ? absl::StatusOr<double>(counter.weight) : status;
  };
  EXPECT_THAT(train("base", nullptr, 10), IsOkAndHolds(10));
  EXPECT_THAT(train("tuned", "base", 2), IsOkAndHolds(12));
  remove_all(folder / "base");
  EXPECT_THAT(train("tuned", "base", 3), IsOkAndHolds(13));
  EXPECT_THAT(train("fresh", "base", 1).status(), FailsWith(kNotFound, "base"));
}

TEST(TrainTest, ARecoveryBeforeTheFirstSaveDoesNotReadTheWarmStartAgain) {
  const TempDirectory base;
  Counter first({.default_run_dir = base / "run"});
  ASSERT_OK(Train(first.scaffold, first.train, {.last_step = 10}));
  Counter counter;
  counter.scaffold.startup().init_fn = WarmStartFrom(base / "run");
  counter.in_step = [&](Step& step) {
    if (step.number() == 2 && remove_all(base / "run") > 0)
      ThrowIfFailed(absl::AbortedError("Once."));
  };
  EXPECT_OK(Train(counter.scaffold, counter.train, {.last_step = 3}));
  EXPECT_EQ(counter.weight, 13);
}

TEST(ThreadsHookTest, ItsThreadsStartAgainAfterARecoveryAndEndWithTheSession) {
  std::atomic<int> started = 0;  // The sum of their indices plus 1.
  std::atomic<int> ended = 0;
  const auto idle = [&](ThreadContext& thread) {
    started += thread.index() + 1;
    thread.WaitForStop();
    ++ended;
  };
  Counter counter;
  bool has_failed = false;
  counter.in_step = [&](Step& /*step*/) {
    if (!std::exchange(has_failed, true)) ThrowIfFailed(absl::AbortedError("Once."));
  };
  EXPECT_OK(Train(counter.scaffold, counter.train,
                  {.last_step = 2, .hooks = {ThreadsHook("actor", 3, idle)}}));
  EXPECT_EQ(started, 2 * (1 + 2 + 3));
  EXPECT_EQ(ended, 2 * 3);
}

TEST(ThreadsHookTest, AThreadsErrorEndsAWaitForInputAndTheTrainingWithItsName) {
  const auto fail = [](ThreadContext& thread) {
    if (thread.index() == 1) throw std::runtime_error("boom");
    return absl::OkStatus();
  };
  Counter counter;
  counter.in_step = [](Step& step) { step.WaitForInput([] { return false; }); };
  EXPECT_THAT(Train(counter.scaffold, counter.train, {.hooks = {ThreadsHook("actor", 2, fail)}}),
              FailsWith(kUnknown, "actor/1"));
}

TEST(ThreadsHookTest, AStopEndsAWaitForInputCleanlyOnEveryRank) {
  std::atomic<bool> is_waiting = false;
  HookTester tester(2, [&](Program& program) {
    const auto stop = [&](ThreadContext& thread) {
      while (!is_waiting) std::this_thread::yield();
      thread.coordinator().RequestStop();
    };
    program.options.chief_only_hooks = {ThreadsHook("actor", 1, stop)};
    program.loss = [&](Step& step) {
      const bool starves = step.number() == 3 && step.job().is_chief();
      if (starves) step.WaitForInput([&] { return is_waiting = true, false; });
      return 0.0;
    };
  });
  ASSERT_OK(tester.RunTo(5).status);
  EXPECT_EQ(OpenTensorSource(tester.run_dir()).value()->contents().step, 2);
}

TEST(ThreadsHookTest, EachThreadHasASeedOfItsOwnAndTheSinksGetTheMeanOfWhatAllLog) {
  std::mutex mutex;
  std::set<uint64_t> seeds;
  HookTester tester(2, [&](Program& program) {
    const auto logged = std::make_shared<std::atomic<int>>(0);
    const auto act = [&, logged](ThreadContext& thread) {
      thread.Log("return", (10 * thread.job().rank()) + thread.index());
      const std::scoped_lock lock(mutex);
      seeds.insert(thread.seed());
      ++*logged;
    };
    program.options.hooks = {ThreadsHook("actor", 2, act, {.steps = 2})};
    program.loss = [logged](Step& step) {
      step.WaitForInput([&] { return *logged == 2; });
      return 0.0;
    };
  });
  ASSERT_OK(tester.RunTo(4).status);
  ASSERT_OK(tester.RunTo(6).status);
  EXPECT_EQ(seeds.size(), 2 * 2 * 2);
  using ::testing::Pair;
  EXPECT_THAT(tester.Scalars("return"), ::testing::ElementsAre(Pair(2, 5.5), Pair(6, 5.5)));
}

TEST(ThreadsHookTest, ItsThreadsMayBeTheChiefsAlone) {
  std::atomic<bool> logged = false;
  HookTester tester(2, [&](Program& program) {
    const auto act = [&](ThreadContext& thread) {
      thread.Log("rank", thread.job().rank() + 1);
      logged = true;
    };
    program.options.chief_only_hooks = {ThreadsHook("actor", 1, act, {.steps = 1})};
    program.loss = [&](Step& step) {
      step.WaitForInput([&] { return logged.load(); });
      return 0.0;
    };
  });
  ASSERT_OK(tester.RunTo(2).status);
  EXPECT_THAT(tester.Scalars("rank"), ::testing::ElementsAre(::testing::Pair(1, 1)));
}

TEST(TrainTest, AMisspeltMetricIsAnErrorThatListsTheOthers) {
  Counter counter;
  const auto read = [](AfterRunContext& run) { return run.ReadMetric("los").status(); };
  EXPECT_THAT(
      Train(counter.scaffold, counter.train, {.hooks = {PeriodicHook("read", {.steps = 1}, read)}}),
      FailsWith(kNotFound, "no metric 'los'. It has 'loss'."));
}

TEST(TrainTest, KeepBestWithoutAMetricKeepsTheBestOfWhatAHookSaves) {
  const TempDirectory run;
  Counter counter;
  const auto rate = [](AfterRunContext& step) {
    step.SaveTogether(std::abs(step.global_step() - 2));
  };
  ASSERT_OK(Train(counter.scaffold, counter.train,
                  {.run_dir = run.path(),
                   .last_step = 5,
                   .checkpoints = {.keep_last = 1},
                   .keep_best = KeepBest{.from_hook = true},
                   .hooks = {PeriodicHook("rate", {.steps = 1}, rate)}}));
  EXPECT_TRUE(std::filesystem::exists(run / "checkpoints/step-2"));
  EXPECT_FALSE(std::filesystem::exists(run / "checkpoints/step-3"));
}

class CountsSteps final : public Hook {
 public:
  absl::Status Begin(Scaffold& scaffold) override {
    scaffold.AddVariable("optional/steps", steps);
    one_ = scaffold.AddConstant<int64_t>("one", 1);
    return absl::OkStatus();
  }
  absl::Status AfterStep(HookContext& context) override {
    steps += context.session().Run(one_).value();
    return absl::OkStatus();
  }

  int64_t steps = 0;

 private:
  Op<int64_t> one_;
};

TEST(TrainTest, ASecondPhaseHasNothingLeftOfTheFirstOnesHooks) {
  const TempDirectory folder;
  Counter counter({.default_run_dir = folder.path()});
  std::vector<double> rates;
  const auto train = [&](int64_t last_step, double rate) {
    const auto counts = std::make_shared<CountsSteps>();
    const auto schedule = LearningRateHook([rate](int64_t /*step*/) { return rate; },
                                           [&](double next) { rates.push_back(next); });
    EXPECT_OK(Train(counter.scaffold, counter.train,
                    {.last_step = last_step,
                     .keep_best = KeepBest{.metric = "loss", .every = {.steps = 1}},
                     .hooks = {counts, schedule}}));
    return counts->steps;
  };
  EXPECT_EQ(train(2, 0.5), 2);
  EXPECT_EQ(train(3, 0.25), 3);
  EXPECT_OK(Train(counter.scaffold, counter.train, {.last_step = 4}));
  EXPECT_THAT(rates, ::testing::ElementsAre(0.5, 0.5, 0.25));
}

TEST(TrainTest, RefusesOptionsThatItCannotFollow) {
  const auto train = [](const TrainingOptions& options) {
    Counter counter;
    return Train(counter.scaffold, counter.train, options);
  };
  EXPECT_THAT(train({.queue_runners = {nullptr}}), FailsWith(kInvalidArgument, "is null"));
  Counter counter;
  EXPECT_THAT(Train(counter.scaffold, counter.train,
                    {.last_step = 9, .hooks = {LoggingHook({counter.train}, {}, /*at_end=*/true)}}),
              FailsWith(kInvalidArgument, "no op may need a step"));
  EXPECT_EQ(counter.weight, 0);
}

}  // namespace
}  // namespace convoy::test
