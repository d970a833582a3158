// Expectations are what TensorFlow 2.19's hooks do, unless a comment says how convoy departs. One
// departure is general: a period in steps means its multiples, and does not count from the last
// time.
#include "convoy/hooks/stock_hooks.h"

#include <cmath>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "tests/support/scenario.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

class StockHooksTest : public ScenarioTest {
 protected:
  void Add(std::shared_ptr<Hook> hook) { options_.hooks.push_back(std::move(hook)); }

  void ResumeFromStepFive() {
    SaveCheckpoint(5);
    UseSaver();
  }

  // The training op, made to take `duration`.
  Op<int64_t> Taking(absl::Duration duration) {
    const auto pass_time = [this, duration](int64_t step) {
      clock_->SleepFor(duration);
      return step;
    };
    return scaffold_.AddOp("timed", pass_time, train_);
  }

  absl::Status TrainWithLosses(const std::vector<double>& losses) {
    const auto loss =
        scaffold_.AddTrainOp("loss", [&](Step& s) { return losses.at(s.number() - 1); });
    auto session = RecoverableSession::Create(scaffold_, options_).value();
    while (!session.ShouldStop()) session.Run(loss).IgnoreError();
    Record(absl::StrCat("stopped at ", session.global_step()));
    return session.Close();
  }

  // Records each call, and asks for a stop after the save of `last_step`.
  struct Listener final : CheckpointListener {
    explicit Listener(StockHooksTest& owner, int64_t last = -1) : test(owner), last_step(last) {}

    absl::Status Begin(Scaffold& /*scaffold*/) override { return test.Note("begin"); }
    absl::Status BeforeSave(HookContext& c) override {
      return test.Note("before", c.global_step());
    }
    absl::Status AfterSave(HookContext& c) override {
      EXPECT_THAT(test.StepsOnDisk(), ::testing::Contains(c.global_step()));
      if (c.global_step() == last_step) c.RequestStop();
      return test.Note("after", c.global_step());
    }
    absl::Status End(HookContext& c) override { return test.Note("end", c.global_step()); }

    StockHooksTest& test;
    int64_t last_step;
  };

  struct RecordingSink final : Sink {
    explicit RecordingSink(StockHooksTest& owner) : test(owner) {}

    absl::Status Start(int64_t first_step) override { return test.Note("start", first_step); }
    absl::Status Write(int64_t step, const Summaries& summaries) override {
      return test.Note(summaries.front().name, step);
    }
    absl::Status Flush() override { return test.Note("flush"); }

    StockHooksTest& test;
  };

  absl::Status Note(const std::string& what, std::optional<int64_t> step = std::nullopt) {
    Record(step ? absl::StrCat(what, " ", *step) : what);
    return absl::OkStatus();
  }
};

// TensorFlow's timer, asked about 1, 1, 3, 4, 9, 10, 2 and 12, fires at 1, 4, 9 and 12.
TEST_F(StockHooksTest, ATriggerFiresAtMultiplesAlsoWhenTheStepGoesBackAndOnlyForSteps) {
  std::vector<int64_t> fired;
  Add(CheckpointSaverHook(UseSaver(), {.steps = 2}));
  Add(PeriodicHook("note", {.steps = 3}, [&](auto& run) { fired.push_back(run.global_step()); }));
  const auto no_step = scaffold_.AddConstant("no step", 0);
  failing_attempts_[4] = absl::AbortedError("planned");
  auto session = RecoverableSession::Create(scaffold_, options_).value();
  while (session.global_step() < 7) {
    ASSERT_OK(session.Run(train_));
    ASSERT_OK(session.Run(no_step));
  }
  EXPECT_THAT(fired, ElementsAre(3, 3, 6));
}

TEST_F(StockHooksTest, StopAfterStepsCountsFromTheRestoredStep) {
  ResumeFromStepFive();
  Add(StopAfterStepsHook(3));
  Loop();
  EXPECT_EQ(Events(), "create, step, run -> 6, step, run -> 7, step, run -> 8, close, loop ok");
}

TEST_F(StockHooksTest, StopAtStepStopsAfterTheRunThatReachesIt) {
  ResumeFromStepFive();
  Add(StopAtStepHook(7));
  Loop();
  EXPECT_EQ(Events(), "create, step, run -> 6, step, run -> 7, close, loop ok");
}

// TensorFlow trains one more step.
TEST_F(StockHooksTest, ALastStepThatIsReachedAlreadyStopsBeforeAnyRun) {
  ResumeFromStepFive();
  Add(StopAtStepHook(5));
  Loop();
  EXPECT_EQ(Events(), "create, close, loop ok");
}

TEST_F(StockHooksTest, ARecoveryDoesNotMoveTheLastStep) {
  Add(StopAfterStepsHook(4));
  Add(CheckpointSaverHook(UseSaver(), {.steps = 2}));
  failing_attempts_[4] = absl::AbortedError("planned");
  Loop();
  EXPECT_THAT(
      Events(),
      EndsWith("step ABORTED, close, create, step, run -> 3, step, run -> 4, close, loop ok"));
}

TEST_F(StockHooksTest, SavesAtTheStartByStepsAndAtTheEnd) {
  Add(CheckpointSaverHook(UseSaver(), {.steps = 3}));
  Loop(7);
  EXPECT_THAT(StepsOnDisk(), ElementsAre(0, 3, 6, 7));
}

TEST_F(StockHooksTest, SavesByTime) {
  Add(CheckpointSaverHook(UseSaver(), {.time = absl::Seconds(10)}));
  Loop(4, Taking(absl::Seconds(5)));
  EXPECT_THAT(StepsOnDisk(), ElementsAre(0, 2, 4));
}

// TensorFlow writes step 5 again, and then 8 and 9.
TEST_F(StockHooksTest, TheRestoredCheckpointIsNotWrittenAgain) {
  ResumeFromStepFive();
  const auto written = std::filesystem::last_write_time(run_dir_ / "checkpoints/step-5");
  Add(CheckpointSaverHook(options_.manager.saver, {.steps = 3}));
  Loop(4);
  EXPECT_THAT(StepsOnDisk(), ElementsAre(5, 6, 9));
  EXPECT_TRUE(std::filesystem::last_write_time(run_dir_ / "checkpoints/step-5") == written);
}

TEST_F(StockHooksTest, ListenersHearOfEachSave) {
  Add(CheckpointSaverHook(UseSaver(), {.steps = 3}, {std::make_shared<Listener>(*this)}));
  Loop(7);
  EXPECT_EQ(Events(),
            "begin, create, before 0, after 0, step, run -> 1, step, run -> 2, step, before 3, "
            "after 3, run -> 3, step, run -> 4, step, run -> 5, step, before 6, after 6, run -> 6, "
            "step, run -> 7, before 7, after 7, end 7, close, loop ok");
}

TEST_F(StockHooksTest, ListenersHearOfSavesByTimeAndOfTheLastOnlyOnce) {
  Add(CheckpointSaverHook(UseSaver(), {.time = absl::Seconds(10)},
                          {std::make_shared<Listener>(*this)}));
  Loop(4, Taking(absl::Seconds(5)));
  EXPECT_EQ(Events(),
            "begin, create, before 0, after 0, step, run -> 1, step, before 2, after 2, run -> 2, "
            "step, run -> 3, step, before 4, after 4, run -> 4, end 4, close, loop ok");
}

// TensorFlow tells them of step 5 again.
TEST_F(StockHooksTest, ListenersDoNotHearOfTheRestoredCheckpoint) {
  ResumeFromStepFive();
  Add(CheckpointSaverHook(options_.manager.saver, {.steps = 3},
                          {std::make_shared<Listener>(*this)}));
  Loop(1);
  EXPECT_EQ(Events(), "begin, create, step, before 6, after 6, run -> 6, end 6, close, loop ok");
}

TEST_F(StockHooksTest, AListenerCanStopTheTraining) {
  Add(CheckpointSaverHook(UseSaver(), {.steps = 2}, {std::make_shared<Listener>(*this, 2)}));
  Loop();
  EXPECT_EQ(Events(),
            "begin, create, before 0, after 0, step, run -> 1, step, before 2, after 2, run -> 2, "
            "end 2, close, loop ok");
}

// TensorFlow's start marker has step 1, and so keeps step 0 of an abandoned start.
TEST_F(StockHooksTest, TheSummarySaverFetchesInTheFirstStepAndWhenDue) {
  const auto costly = scaffold_.AddOp("costly", [this] { return Note("fetch").ok(); });
  Add(SummarySaverHook({std::make_shared<RecordingSink>(*this)}, {.steps = 3}, {costly}));
  Loop(7);
  EXPECT_EQ(Events(),
            "create, step, fetch, start 0, costly 1, run -> 1, step, run -> 2, step, fetch, "
            "costly 3, run -> 3, step, run -> 4, step, run -> 5, step, fetch, costly 6, run -> 6, "
            "step, run -> 7, flush, close, loop ok");
}

TEST_F(StockHooksTest, FinalOpsRunWithTheirFeedsWhenTheInputEnds) {
  const auto offset = scaffold_.AddPlaceholder<int>("offset");
  const auto sum = scaffold_.AddOp("sum", [](int value) { return value + 2; }, offset);
  Add(FinalOpsHook({.fetches = {sum}, .feeds = {{offset, 40}}},
                   [&](const Values& values) { Record(absl::StrCat("final ", values[sum])); }));
  failing_attempts_[3] = EndOfInput();
  Loop();
  EXPECT_THAT(Events(), EndsWith("step EndOfInput, run EndOfInput, final 42, close, loop ok"));
}

TEST_F(StockHooksTest, AFinalOpThatNeedsAStepIsRefusedBeforeTheTraining) {
  Add(FinalOpsHook({.fetches = {train_}}, nullptr));
  Loop();
  EXPECT_EQ(Events(), "create, close, loop INVALID_ARGUMENT");
}

TEST_F(StockHooksTest, TheFeedHookFeedsEveryRun) {
  const auto fed = scaffold_.AddPlaceholder<int64_t>("fed");
  Add(FeedHook([fed, next = 0]() mutable { return Feeds{{fed, next += 10}}; }));
  Loop(2, scaffold_.AddOp("sum", std::plus<int64_t>(), train_, fed));
  EXPECT_EQ(Events(), "create, step, run -> 11, step, run -> 22, close, loop ok");
}

TEST_F(StockHooksTest, TheProfilerWritesATimelineWhenDueButNotForTheFirstStep) {
  Add(ProfilerHook(run_dir_.path(), {.steps = 1}, /*steps=*/4));
  Loop(7);
  std::vector<std::string> files;
  for (const auto& file : std::filesystem::directory_iterator(run_dir_.path())) {
    files.push_back(file.path().filename());
  }
  EXPECT_THAT(files, UnorderedElementsAre("timeline-2.json", "timeline-6.json"));
}

TEST_F(StockHooksTest, ACheckpointHasWhatALaterHookDidInThatStep) {
  int64_t seen = 0;
  scaffold_.AddVariable("seen", seen);
  Add(CheckpointSaverHook(UseSaver(), {.steps = 2}));
  AddQuietHook("", [&](const std::string& callback, HookContext&) {
    if (callback == "after") ++seen;
    return absl::OkStatus();
  });
  failing_attempts_[4] = absl::AbortedError("planned");
  Loop(4);
  EXPECT_EQ(seen, 3);
}

TEST_F(StockHooksTest, TheStepCounterStartsWithTheFirstStep) {
  Add(StepCounterHook({.steps = 3}));
  Loop(8, Taking(absl::Milliseconds(250)));
  EXPECT_THAT(log_->lines(), ElementsAre("step 3: 4 steps/s", "step 6: 4 steps/s"));
}

TEST_F(StockHooksTest, LoggingComputesItsOpsOnlyWhenDue) {
  ResumeFromStepFive();
  const auto calls = scaffold_.AddOp("calls", [count = 0]() mutable { return ++count; });
  Add(LoggingHook({calls, scaffold_.AddConstant("half", 0.5)}, {.steps = 3}, /*at_end=*/true));
  Loop(5);
  EXPECT_THAT(log_->lines(),
              ElementsAre(HasSubstr("Resuming"), "step 6: calls = 1, half = 0.5",
                          "step 9: calls = 2, half = 0.5", "step 10: calls = 3, half = 0.5"));
}

TEST_F(StockHooksTest, ANanFailsTheRun) {
  Add(NanGuardHook());
  AddQuietHook("A");
  EXPECT_THAT(TrainWithLosses({1, NAN}), FailsWith(kInternal, "step 2: the loss is NaN on rank 0"));
  EXPECT_EQ(Events(), "create, stopped at 2");
}

TEST_F(StockHooksTest, ANanMayStopTheRunInstead) {
  Add(NanGuardHook(OnNonFinite::kStop));
  AddQuietHook("A");
  EXPECT_OK(TrainWithLosses({1, NAN}));
  EXPECT_EQ(Events(), "create, stopped at 2, A.end");
}

// TensorFlow lets the infinity pass, and saves the diverged state.
TEST_F(StockHooksTest, ADivergedStateIsNotSavedEvenByAnEarlierHook) {
  Add(CheckpointSaverHook(UseSaver(), {.steps = 2}));
  Add(NanGuardHook(OnNonFinite::kStop));
  EXPECT_OK(TrainWithLosses({1, INFINITY, NAN}));
  EXPECT_EQ(Events(), "create, stopped at 2");
  EXPECT_THAT(StepsOnDisk(), ElementsAre(0));
}

TEST(UnclosedSessionTest, OneThatHasStoppedSavesItsStepsWhenItIsDestroyed) {
  const TempDirectory run;
  for (const int64_t first_step : {0, 3}) {
    ExpectOnRanks(2, [&](Job& job) {
      Scaffold scaffold(job);
      const auto train = scaffold.AddTrainOp("train", [] {});
      auto session =
          MonitoredTrainingSession(scaffold, {.run_dir = run.path(), .last_step = first_step + 3})
              .value();
      EXPECT_EQ(session.global_step(), first_step);
      while (!session.ShouldStop()) EXPECT_OK(session.Run(train));
    });
  }
}

// After step 3, rank 1 returns `error`. If that is null, both ranks return OK.
std::vector<RankResult> LeaveEarly(const TempDirectory& run, const char* error) {
  return RunRanks(2, [&](Job& job) {
    Scaffold scaffold(job);
    const auto train = scaffold.AddTrainOp("train", [] {});
    auto session = MonitoredTrainingSession(scaffold, {.run_dir = run.path()}).value();
    while (!session.ShouldStop()) {
      session.Run(train).IgnoreError();
      if (session.global_step() < 3) continue;
      if (error == nullptr) return absl::OkStatus();
      if (job.rank() == 1) return absl::InternalError(error);
    }
    return session.Close();
  });
}

TEST(UnclosedSessionTest, AnErrorThatOneRankReturnsIsTheVerdictAndNothingMoreIsSaved) {
  const TempDirectory run;
  EXPECT_THAT(LeaveEarly(run, "it has diverged").front().status,
              FailsWith(kInternal, "step 3: it has diverged"));
  EXPECT_FALSE(std::filesystem::exists(run / "checkpoints/step-3"));
}

TEST(UnclosedSessionTest, ASessionOfAnotherRunDoesNotMakeUpForDroppedSteps) {
  const TempDirectory run;
  const auto ranks = RunRanks(1, [&](Job& job) {
    Scaffold scaffold(job);
    const auto train = scaffold.AddTrainOp("train", [] {});
    EXPECT_OK(MonitoredTrainingSession(scaffold, {.run_dir = run / "a"}).value().Run(train));
    return Train(scaffold, train, {.run_dir = run / "b", .last_step = 1});
  });
  EXPECT_EQ(ranks.front().exit_code, 2);
}

TEST(UnclosedSessionTest, OneThatWasAskedToStopOnOneRankSavesToo) {
  const TempDirectory run;
  ExpectOnRanks(1, [&](Job& job) {
    Scaffold scaffold(job);
    const auto train = scaffold.AddTrainOp("train", [] {});
    auto session = MonitoredTrainingSession(scaffold, {.run_dir = run.path()}).value();
    EXPECT_OK(session.Run(train));
    session.RequestStop();
    EXPECT_TRUE(session.ShouldStop());
  });
  EXPECT_TRUE(std::filesystem::exists(run / "checkpoints/step-1"));
}

TEST(UnclosedSessionTest, DroppedStepsDoNotPassForASuccess) {
  const TempDirectory run;
  const std::vector<RankResult> ranks = LeaveEarly(run, nullptr);
  EXPECT_THAT(ranks, Each(Field(&RankResult::exit_code, 2)));
  EXPECT_THAT(ranks.front().log, ::testing::Contains(::testing::HasSubstr("Call Close")));
}

TEST(NanGuardOnRanksTest, NamesTheRankWhoseLossSpoiledTheGradients) {
  const auto ranks = RunRanks(3, [](Job& job) {
    Scaffold scaffold(job);
    const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
      if (step.number() == 3) step.MarkGradientsNotFinite();
      return step.number() == 3 && job.rank() == 2 ? NAN : 1.0;
    });
    auto session = MonitoredTrainingSession(scaffold, {.last_step = 9}).value();
    while (!session.ShouldStop()) session.Run(train).IgnoreError();
    return session.Close();
  });
  EXPECT_THAT(ranks, Each(Field(&RankResult::status,
                                FailsWith(kInternal, "step 3: the loss is NaN on rank 2"))));
}

TEST_F(StockHooksTest, ProgressWritesAPlainLineEveryFewSecondsWithoutATerminal) {
  Add(ProgressHook(100));
  Loop(12, Taking(absl::Milliseconds(500)));
  EXPECT_THAT(log_->lines(),
              ElementsAre("step 1/100 (1%)  loss 1.0000  2.0 steps/s  0:50 left  compute 100%",
                          "step 11/100 (11%)  loss 11.0000  2.0 steps/s  0:45 left  compute 100%",
                          "step 12/100 (12%)  loss 12.0000  2.0 steps/s  0:44 left  compute 100%"));
}

TEST_F(StockHooksTest, ProgressSaysThatAResumedRunHasNoStepLeft) {
  ResumeFromStepFive();
  for (const int last_step : {4, 5, 6}) Add(ProgressHook(last_step));
  Loop(0, train_);
  EXPECT_THAT(log_->lines(),
              ElementsAre(HasSubstr("Resuming"), HasSubstr("has reached its last step, 4."),
                          HasSubstr("has reached its last step, 5.")));
}

TEST_F(StockHooksTest, TheTrainingSessionSavesAndCallsChiefOnlyHooksFirstAndOnlyThere) {
  struct Ending final : Hook {
    Ending(std::string& all, char own) : ends(all), letter(own) {}
    absl::Status End(HookContext& /*context*/) override {
      ends += letter;
      return absl::OkStatus();
    }
    std::string& ends;
    char letter;
  };
  ExpectOnRanks(2, [&](Job& job) {
    Scaffold scaffold(job);
    const auto train = scaffold.AddTrainOp("train", [] {});
    std::string ends;
    const TrainingOptions options{.run_dir = run_dir_.path(),
                                  .last_step = 2,
                                  .chief_only_hooks = {std::make_shared<Ending>(ends, 'B')},
                                  .hooks = {std::make_shared<Ending>(ends, 'A')}};
    auto session = MonitoredTrainingSession(scaffold, options).value();
    while (!session.ShouldStop()) EXPECT_OK(session.Run(train));
    EXPECT_OK(session.Close());
    EXPECT_EQ(ends, job.is_chief() ? "BA" : "A");

    // Close has released the run directory, although the session still exists.
    EXPECT_EQ(MonitoredTrainingSession(scaffold, options)->global_step(), 2);
  });
  EXPECT_THAT(StepsOnDisk(), ElementsAre(0, 2));
}

}  // namespace
}  // namespace convoy::test
