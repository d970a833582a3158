// What the progress line and the sinks say about samples and about where the time goes. The clocks
// are fake, so the numbers are exact.
#include <string>
#include <vector>

#include "collectives/internal/collective_services.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/testing/hook_tester.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::Contains;
using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Pair;

constexpr const char* kSampleRate = "convoy/samples_per_second";

// With the tester's own second, a step takes 4 seconds on each of two ranks. Rank 0 has 300 samples
// and reads for 3 seconds. Rank 1 has 100 samples and reads for 1.
double UnevenStep(Step& step) {
  Job& job = step.job();
  step.set_samples(job.is_chief() ? 300 : 100);
  job.clock().SleepFor(absl::Seconds(job.is_chief() ? 0 : 2));
  const auto reading = step.ReadingInput();
  job.clock().SleepFor(absl::Seconds(job.is_chief() ? 3 : 1));
  return 0.5;
}

auto AtStepsFourAndEight(double value) {
  return ElementsAre(Pair(4, DoubleEq(value)), Pair(8, DoubleEq(value)));
}

TEST(SpeedTest, TheSinksGetTheSamplesOfAllRanksAndTheMeanTimesOfAStep) {
  HookTester tester(2, [](Program& program) {
    program.loss = UnevenStep;
    program.options.summary_every = {.steps = 4};
  });
  ASSERT_OK(tester.CrashAfter(5).status);
  ASSERT_OK(tester.RunTo(5).status);
  ASSERT_OK(tester.RunTo(8).status);
  EXPECT_THAT(tester.Scalars(kSampleRate), AtStepsFourAndEight(100));
  EXPECT_THAT(tester.Scalars("convoy/step_seconds/input"), AtStepsFourAndEight(2));
  EXPECT_THAT(tester.Scalars("convoy/step_seconds/compute"), AtStepsFourAndEight(2));
  EXPECT_THAT(tester.Scalars("convoy/step_seconds/communication"), AtStepsFourAndEight(0));
  EXPECT_THAT(tester.Scalars("convoy/gpu_use/rank_0"), IsEmpty());
}

TEST(SpeedTest, TheTimeThatASaveHoldsUpTheTrainingIsSaving) {
  struct SlowState final : State {
    explicit SlowState(Clock& job_clock) : clock(job_clock) {}
    absl::Status Save(StateWriter& /*writer*/) const override {
      clock.SleepFor(absl::Seconds(6));
      return absl::OkStatus();
    }
    absl::Status Restore(StateReader& /*reader*/) override { return absl::OkStatus(); }
    Clock& clock;
  };
  HookTester tester(1, [](Program& program) {
    program.scaffold.AddState("slow", std::make_shared<SlowState>(program.scaffold.job().clock()));
    program.options.save_every = {.steps = 5};
    program.options.summary_every = {.steps = 4};
  });
  ASSERT_OK(tester.RunTo(8).status);
  EXPECT_THAT(tester.Scalars("convoy/step_seconds/saving"), ElementsAre(Pair(4, 0), Pair(8, 1.5)));
  EXPECT_THAT(tester.Scalars("convoy/step_seconds/compute"), AtStepsFourAndEight(1));
}

TEST(SpeedTest, TheProgressLineHasTheSamplesOfAllRanksAndTheSharesOfTheTime) {
  HookTester tester(2, [](Program& program) {
    program.loss = UnevenStep;
    program.options.show_progress = true;
  });
  EXPECT_THAT(tester.RunTo(10).log,
              Contains("step 5/10 (50%)  loss 0.5000  4.0 s/step  0:20 left  100 samples/s  "
                       "input 50% compute 50%"));
}

TEST(SpeedTest, HooksOnTheChiefAloneReportWhatNeedsNoOtherRank) {
  HookTester tester(2, [](Program& program) {
    program.loss = UnevenStep;
    program.options.chief_only_hooks = {ProgressHook(), StepCounterHook({.steps = 3}, false)};
  });
  const RunResult result = tester.RunTo(3);
  ASSERT_OK(result.status);
  EXPECT_THAT(result.log, Contains("step 3  loss 0.5000  4.0 s/step"));
  EXPECT_THAT(tester.Scalars("steps_per_second"), ElementsAre(Key(3)));
  EXPECT_THAT(tester.Scalars(kSampleRate), IsEmpty());
}

TEST(SpeedTest, StepsBetweenReportsGainNoCollective) {
  const auto collectives_in_steady_steps = [](bool reports) {
    std::vector<uint64_t> started;
    const auto set_up = [&](Program& program) {
      program.options.show_progress = program.options.name_stragglers = reports;
      program.options.summary_every = {.steps = reports ? 100 : 0};
      program.loss = [&](Step& step) {
        if (step.job().is_chief()) started.push_back(step.communicator().services().started());
        return 0.0;
      };
    };
    EXPECT_OK(HookTester(2, set_up, absl::Milliseconds(100)).RunTo(9).status);
    return started.at(8) - started.at(1);
  };
  EXPECT_EQ(collectives_in_steady_steps(true), collectives_in_steady_steps(false));
}

TEST(SpeedTest, AProgramThatLogsOneOfTheNamesKeepsIt) {
  const auto log_from_step_three = [](auto& target, int64_t step) {
    if (step >= 3) target.Log(kSampleRate, -1);
  };
  for (const bool from_hook : {false, true}) {
    HookTester tester(2, [&](Program& program) {
      if (from_hook) {
        program.options.hooks = {PeriodicHook("own", {.steps = 1}, [&](AfterRunContext& run) {
          log_from_step_three(run, run.global_step());
        })};
      } else {
        program.loss = [&](Step& step) {
          log_from_step_three(step, step.number());
          return 0.0;
        };
      }
    });
    const RunResult result = tester.RunTo(4);
    ASSERT_OK(result.status);
    EXPECT_THAT(result.log, IsEmpty());
    EXPECT_THAT(tester.Scalars(kSampleRate), ElementsAre(Pair(2, 2), Pair(3, -1), Pair(4, -1)));
  }
}

}  // namespace
}  // namespace convoy::test
