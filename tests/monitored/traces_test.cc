// The order of events in a hooked session. Each expectation is what TensorFlow 2.19's
// MonitoredSession does, unless a comment says how convoy departs from it.
#include "convoy/hooks/stock_hooks.h"
#include "tests/support/scenario.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;

class HookedSessionTest : public ScenarioTest {
 protected:
  // A reaction to the `nth` call of one callback.
  static Reaction At(std::string when, int nth, std::function<absl::Status(HookContext&)> act) {
    return [when = std::move(when), nth, act = std::move(act)](const std::string& callback,
                                                               HookContext& context) mutable {
      return callback == when && --nth == 0 ? act(context) : absl::OkStatus();
    };
  }
  static Reaction StopAt(std::string when, int nth = 1) {
    return At(std::move(when), nth, [](HookContext& context) {
      context.RequestStop();
      return absl::OkStatus();
    });
  }
  static Reaction FailAt(std::string when, absl::StatusCode code = kInternal) {
    return At(std::move(when), 1, [code](HookContext&) { return absl::Status(code, "planned"); });
  }

  RecoverableSession Open() { return RecoverableSession::Create(scaffold_, options_).value(); }

  const std::string start_ = "A.begin, B.begin, create, A.created, B.created, ";
  const std::string good_run_ = "A.before, B.before, step, A.after, B.after, ";
};

TEST_F(HookedSessionTest, HooksAreCalledInListOrder) {
  AddHook("A");
  AddHook("B");
  AddWaitingThread();
  Loop(2);
  EXPECT_EQ(Events(), start_ + good_run_ + "run -> 1, " + good_run_ +
                          "run -> 2, A.end, B.end, thread.exit, close, loop ok");
}

TEST_F(HookedSessionTest, EachPartyGetsOnlyItsOwnFetches) {
  const auto ten = scaffold_.AddConstant("ten", 10);
  const auto look = [&](bool fetches) {
    return [&, fetches](const std::string& callback, HookContext& context) {
      if (callback == "before" && fetches) static_cast<BeforeRunContext&>(context).Fetch(ten);
      if (callback == "after") {
        const Values& values = static_cast<AfterRunContext&>(context).values();
        EXPECT_FALSE(values.Has(train_));
        Record(values.Has(ten) ? absl::StrCat("got ", values[ten]) : "got nothing");
      }
      return absl::OkStatus();
    };
  };
  AddQuietHook("A", look(true));
  AddQuietHook("B", look(false));
  EXPECT_FALSE(Open().Run({.fetches = {train_}}).value().Has(ten));
  EXPECT_EQ(Events(), "create, step, got 10, got nothing");
}

class FeedsTest : public HookedSessionTest {
 protected:
  void AddHookThatFeedsX() {
    AddQuietHook("", [this](const std::string& callback, HookContext& context) {
      if (callback == "before") static_cast<BeforeRunContext&>(context).Feed(x_, 1);
      return absl::OkStatus();
    });
  }

  Op<int> x_ = scaffold_.AddPlaceholder<int>("x");
  Op<int> y_ = scaffold_.AddPlaceholder<int>("y");
  Op<int> sum_ = scaffold_.AddOp("sum", std::plus<int>(), x_, y_);
};

TEST_F(FeedsTest, ThoseOfAHookAndTheCallerMerge) {
  AddHookThatFeedsX();
  EXPECT_THAT(Open().Run(sum_, {{y_, 2}}), IsOkAndHolds(3));
}

TEST_F(FeedsTest, AHookAndTheCallerConflictEvenWithEqualValues) {
  AddHookThatFeedsX();
  EXPECT_THAT(Open().Run(sum_, {{x_, 1}, {y_, 2}}),
              FailsWith(kInvalidArgument, "'x' is fed twice"));
}

TEST_F(FeedsTest, TwoHooksConflict) {
  AddHookThatFeedsX();
  AddHookThatFeedsX();
  EXPECT_THAT(Open().Run(sum_, {{y_, 2}}), FailsWith(kInvalidArgument, "'x' is fed twice"));
}

TEST_F(HookedSessionTest, AStopInBeforeRunLetsTheRunFinish) {
  AddHook("A", StopAt("before"));
  AddHook("B");
  Loop();
  EXPECT_EQ(Events(), start_ + good_run_ + "run -> 1, A.end, B.end, close, loop ok");
}

TEST_F(HookedSessionTest, AStopInAfterRunLetsTheOtherHooksFinish) {
  AddHook("A", StopAt("after", 2));
  AddHook("B");
  Loop();
  EXPECT_EQ(Events(), start_ + good_run_ + "run -> 1, " + good_run_ +
                          "run -> 2, A.end, B.end, close, loop ok");
}

TEST_F(HookedSessionTest, ARunAfterAHooksStopIsRefusedButSpoilsNothing) {
  AddQuietHook("A", StopAt("after"));
  RecoverableSession session = Open();
  RunOnce(session, train_);
  RunOnce(session, train_);
  Record("closed " + Outcome(session.Close()));
  EXPECT_EQ(Events(), "create, step, run -> 1, run FAILED_PRECONDITION, A.end, close, closed ok");
}

TEST_F(HookedSessionTest, ACoordinatorsStopDoesNotRefuseRuns) {
  AddQuietHook("A", At("created", 1, [](HookContext& context) {
                 return context.coordinator().RequestStop(absl::OkStatus());
               }));
  RecoverableSession session = Open();
  EXPECT_TRUE(session.ShouldStop());
  RunOnce(session, train_);
  Record("closed " + Outcome(session.Close()));
  EXPECT_EQ(Events(), "create, step, run -> 1, A.end, close, closed ok");
}

TEST_F(HookedSessionTest, AFailedStepSkipsAfterRunAndEnd) {
  AddHook("A");
  AddHook("B");
  failing_attempts_[2] = absl::InternalError("planned");
  Loop();
  EXPECT_EQ(Events(), start_ + good_run_ +
                          "run -> 1, A.before, B.before, step INTERNAL, run INTERNAL, close, "
                          "loop INTERNAL");
}

TEST_F(HookedSessionTest, TheEndOfInputIsACleanFinish) {
  AddHook("A");
  AddHook("B");
  failing_attempts_[2] = EndOfInput();
  Loop();
  EXPECT_EQ(Events(), start_ + good_run_ +
                          "run -> 1, A.before, B.before, step EndOfInput, run EndOfInput, A.end, "
                          "B.end, close, loop ok");
}

// TensorFlow takes any OutOfRange for the end of the input.
TEST_F(HookedSessionTest, AnyOtherOutOfRangeIsAnError) {
  AddQuietHook("A");
  failing_attempts_[1] = absl::OutOfRangeError("index 9");
  Loop();
  EXPECT_EQ(Events(), "create, step OUT_OF_RANGE, run OUT_OF_RANGE, close, loop OUT_OF_RANGE");
}

// TensorFlow leaves the threads running and the session usable.
TEST_F(HookedSessionTest, AFailedRunJoinsTheThreadsAndEndsTheSession) {
  AddQuietHook("A");
  AddWaitingThread();
  failing_attempts_[1] = absl::InternalError("planned");
  RecoverableSession session = Open();
  RunOnce(session, train_);
  EXPECT_TRUE(session.ShouldStop());
  RunOnce(session, train_);
  Record("closed " + Outcome(session.Close()));
  EXPECT_EQ(
      Events(),
      "create, step INTERNAL, thread.exit, run INTERNAL, run INTERNAL, close, closed INTERNAL");
}

TEST_F(HookedSessionTest, AnErrorInBeforeRunSkipsTheRestOfTheRun) {
  AddHook("A", FailAt("before"));
  AddHook("B");
  Loop();
  EXPECT_EQ(Events(), start_ + "A.before, run INTERNAL, close, loop INTERNAL");
}

TEST_F(HookedSessionTest, AnErrorInAfterRunSkipsTheLaterHooksAndNamesItsOwn) {
  AddHook("A", FailAt("after"));
  AddHook("B");
  RecoverableSession session = Open();
  RunOnce(session, train_);
  EXPECT_THAT(session.Close(),
              FailsWith(kInternal, "step 1, hook RecordingHook::AfterRun: planned"));
  EXPECT_EQ(Events(), start_ + "A.before, B.before, step, A.after, run INTERNAL");
}

// In TensorFlow B misses its end.
TEST_F(HookedSessionTest, AnErrorInEndDoesNotSkipTheOtherEnds) {
  AddHook("A", FailAt("end"));
  AddHook("B");
  Loop(1);
  EXPECT_EQ(Events(), start_ + good_run_ + "run -> 1, A.end, B.end, close, loop INTERNAL");
}

// TensorFlow leaves the thread running and the session open.
TEST_F(HookedSessionTest, AnErrorInAfterCreateSessionJoinsAndCloses) {
  AddWaitingThread();
  AddHook("A", FailAt("created"));
  Loop();
  EXPECT_EQ(Events(), "A.begin, create, A.created, thread.exit, close, loop INTERNAL");
}

// TensorFlow calls A's end, as if all had gone well.
TEST_F(HookedSessionTest, AThreadsErrorStopsTheLoopAndComesFromClose) {
  AddQuietHook("A");
  AddThreadThatFailsAfterStepOne(absl::InternalError(""));
  Loop();
  EXPECT_EQ(Events(), "create, step, thread fails, run -> 1, close, loop INTERNAL");
}

TEST_F(HookedSessionTest, AnEndOfInputThatEscapesAThreadIsAnError) {
  AddThreadThatFailsAfterStepOne(EndOfInput());
  Loop();
  EXPECT_EQ(Events(), "create, step, thread fails, run -> 1, close, loop OUT_OF_RANGE");
}

// TensorFlow hits a null reference in the run, and calls the end again.
TEST_F(HookedSessionTest, AClosedSessionRefusesRunsAndClosesAgainQuietly) {
  AddQuietHook("A");
  RecoverableSession session = Open();
  EXPECT_OK(session.Close());
  EXPECT_TRUE(session.ShouldStop());
  EXPECT_THAT(session.Run(train_), FailsWith(kFailedPrecondition, "closed"));
  Record("closed " + Outcome(session.Close()));
  EXPECT_EQ(Events(), "create, A.end, close, closed ok");
}

TEST_F(HookedSessionTest, AStepFunctionRunsRawAndWithHooksAndMayStop) {
  AddHook("A");
  RecoverableSession session = Open();
  EXPECT_OK(session.RunStepFunction([&](CoordinatedSession& inner) {
    RunOnce(inner.raw(), train_);
    RunOnce(inner, train_);
    return absl::OkStatus();
  }));
  EXPECT_TRUE(IsEndOfInput(session.RunStepFunction([](auto&) { return EndOfInput(); })));
  EXPECT_TRUE(session.ShouldStop());
  Record("closed " + Outcome(session.Close()));
  EXPECT_EQ(Events(),
            "A.begin, create, A.created, step, run -> 1, A.before, step, A.after, run -> 2, A.end, "
            "close, closed ok");
}

using RecoveryTest = HookedSessionTest;

TEST_F(RecoveryTest, AnAbortedStepIsRepeatedInANewSession) {
  AddHook("A");
  AddWaitingThread();
  failing_attempts_[2] = absl::AbortedError("planned");
  Loop(2);
  EXPECT_EQ(
      Events(),
      "A.begin, create, A.created, A.before, step, A.after, run -> 1, A.before, step ABORTED, "
      "thread.exit, close, create, A.created, A.before, step, A.after, run -> 1, A.end, "
      "thread.exit, close, loop ok");
}

TEST_F(RecoveryTest, AnUnavailableStepResumesFromTheCheckpoint) {
  options_.hooks.push_back(CheckpointSaverHook(UseSaver(), {.steps = 2}));
  failing_attempts_[4] = failing_attempts_[5] = absl::UnavailableError("planned");
  Loop(5);
  EXPECT_EQ(
      Events(),
      "create, step, run -> 1, step, run -> 2, step, run -> 3, step UNAVAILABLE, close, "
      "create, step UNAVAILABLE, close, create, step, run -> 3, step, run -> 4, close, loop ok");
}

TEST_F(RecoveryTest, AnAbortedHookRepeatsTheStep) {
  AddHook("A", FailAt("after", kAborted));
  AddHook("B");
  Loop(1);
  EXPECT_EQ(Events(), start_ + "A.before, B.before, step, A.after, close, create, A.created, " +
                          "B.created, " + good_run_ + "run -> 1, A.end, B.end, close, loop ok");
}

TEST_F(RecoveryTest, AnAbortedThreadIsRecoveredFromInShouldStop) {
  AddHook("A");
  AddThreadThatFailsAfterStepOne(absl::AbortedError(""));
  RecoverableSession session = Open();
  RunOnce(session, train_);
  Record(session.ShouldStop() ? "stop" : "go on");
  RunOnce(session, train_);
  EXPECT_EQ(Events(),
            "A.begin, create, A.created, A.before, step, A.after, thread fails, run -> 1, close, "
            "create, A.created, go on, A.before, step, A.after, run -> 1");
}

TEST_F(RecoveryTest, CreationIsRetried) {
  AddHook("A");
  scaffold_.startup().init_fn = [&, calls = 0](Scaffold&, Session&) mutable {
    Record("init");
    return ++calls == 1 ? absl::UnavailableError("planned") : absl::OkStatus();
  };
  Loop(1);
  EXPECT_EQ(
      Events(),
      "A.begin, init, init, create, A.created, A.before, step, A.after, run -> 1, A.end, close, "
      "loop ok");
}

// TensorFlow forgets the request.
TEST_F(RecoveryTest, AHooksStopSurvivesTheRetry) {
  AddQuietHook("A", StopAt("before"));
  failing_attempts_[1] = absl::AbortedError("planned");
  Loop(2);
  EXPECT_EQ(Events(), "create, step ABORTED, close, create, step, run -> 1, A.end, close, loop ok");
}

// TensorFlow hands it the closed one.
TEST_F(RecoveryTest, ARepeatedStepFunctionGetsTheNewSession) {
  failing_attempts_[1] = absl::AbortedError("planned");
  EXPECT_OK(Open().RunStepFunction([&](CoordinatedSession& inner) {
    Record("function");
    return inner.raw().Run(train_).status();
  }));
  EXPECT_EQ(Events(), "create, function, step ABORTED, close, create, function, step");
}

TEST_F(RecoveryTest, ACoordinatedSessionAloneDoesNotRecover) {
  AddHook("A");
  failing_attempts_[1] = absl::AbortedError("planned");
  const auto session = CoordinatedSession::Create(scaffold_, options_).value();
  RunOnce(*session, train_);
  Record("closed " + Outcome(session->Close()));
  EXPECT_EQ(
      Events(),
      "A.begin, create, A.created, A.before, step ABORTED, run ABORTED, close, closed ABORTED");
}

// TensorFlow retries for ever, and at once.
TEST_F(RecoveryTest, RetriesBackOffAndAreBounded) {
  for (int attempt = 1; attempt < 10; ++attempt)
    failing_attempts_[attempt] = absl::AbortedError("x");
  auto session = RecoverableSession::Create(scaffold_, options_,
                                            {.max_recoveries = 3, .backoff = absl::Seconds(1)})
                     .value();
  EXPECT_THAT(session.Run(train_), FailsWith(kAborted, "op 'train': x"));
  EXPECT_EQ(clock_->Now() - absl::UnixEpoch(), absl::Seconds(1 + 2 + 4));
  EXPECT_EQ(log_->lines().back(), "warning: Giving up after 3 recoveries.");
  EXPECT_TRUE(session.ShouldStop());
  EXPECT_THAT(session.Close(), FailsWith(kAborted, "x"));
}

TEST_F(RecoveryTest, ARequestedStopCancelsRetries) {
  failing_attempts_[1] = absl::AbortedError("planned");
  RecoverableSession session = Open();
  session.RequestStop();
  RunOnce(session, train_);
  EXPECT_EQ(Events(), "create, step ABORTED, run ABORTED");
}

TEST_F(RecoveryTest, WithoutACheckpointTheStateGoesBackToStepZero) {
  int64_t total = 100;
  scaffold_.AddVariable("total", total);
  const auto add = scaffold_.AddOp("add", [&](int64_t step) { return total += step; }, train_);
  failing_attempts_[3] = absl::AbortedError("planned");
  Loop(3, add);
  EXPECT_EQ(Events(),
            "create, step, run -> 101, step, run -> 103, step ABORTED, close, create, step, "
            "run -> 101, close, loop ok");
}

}  // namespace
}  // namespace convoy::test
