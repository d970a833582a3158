// The clocks are fake, so that no load on the machine changes an outcome.
#include <array>
#include <atomic>

#include "absl/strings/str_join.h"
#include "convoy/hooks/guards.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/ranks.h"
#include "job/internal/job_services.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;

void Work(Step& step, int seconds) { step.job().clock().SleepFor(absl::Seconds(seconds)); }

// A step takes a second, and then `work`.
std::string WarningsOf(const std::function<void(Step&)>& work) {
  HookTester tester(3, [&](Program& program) {
    program.options.hooks = {StragglerHook({.steps = 5})};
    program.loss = [&](Step& step) {
      work(step);
      return 0.0;
    };
  });
  const RunResult result = tester.RunTo(20);
  EXPECT_OK(result.status);
  return absl::StrJoin(result.log, "\n");
}

TEST(StragglerTest, NamesARankThatIsSlowOnCompute) {
  EXPECT_THAT(WarningsOf([](Step& step) { Work(step, step.job().rank() == 2 ? 3 : 0); }),
              ContainsRegex("Rank 2 on .* is slow on compute: in steps 6 to 10 the others waited "
                            "3000 ms a step for it, 75% of the time"));
}

TEST(StragglerTest, NamesARankThatIsSlowOnInput) {
  const auto read = [](Step& step) {
    const auto reading = step.ReadingInput();
    Work(step, step.job().rank() == 1 ? 3 : 0);
  };
  EXPECT_THAT(WarningsOf(read), ContainsRegex("Rank 1 on .* is slow on input"));
}

TEST(StragglerTest, NamesNobodyInAnEvenRunOrForOneHiccup) {
  const auto even = [](Step& step) {
    Work(step, step.number() == 8 && step.job().is_chief() ? 200 : 2);
  };
  EXPECT_EQ(WarningsOf(even), "");
}

// As with real clocks, a period is equally long on both ranks, and only their waits differ.
TEST(StragglerTest, TellsWaitingFromWorkOnOneSharedClock) {
  auto clock = std::make_shared<FakeClock>();
  std::atomic<ActivityTracker*> chief = nullptr;
  std::atomic<int64_t> chiefs_step = 0;
  const auto train = [&](Job& job) {
    Scaffold scaffold(job);
    if (job.is_chief()) chief = &job.services().activity();
    const auto op = scaffold.AddTrainOp("train", [&](Step& step) {
      if (job.is_chief()) {
        chiefs_step = step.number();
      } else {
        EXPECT_TRUE(WaitUntil(
            [&] { return chiefs_step == step.number() && chief.load()->Observe().waiting; }));
        Work(step, 1);
      }
    });
    auto session =
        MonitoredTrainingSession(scaffold, {.last_step = 20, .show_progress = false}).value();
    while (!session.ShouldStop()) session.Run(op).IgnoreError();
    return session.Close();
  };
  EXPECT_THAT(RunRanks(2, train, {.clock = [&](int) { return clock; }})[0].log,
              ElementsAre(ContainsRegex("Rank 1 on .* is slow on compute.* 100% of the time")));
}

}  // namespace
}  // namespace convoy::test
