// `convoy logs` and `convoy status --watch`.
#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdlib>

#include "absl/time/clock.h"
#include "core/internal/this_host.h"
#include "tests/launch/operating_test.h"

namespace convoy::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Not;

class WatchingTest : public OperatingTest {
 protected:
  // Makes the run directory look as if a job were running in it, until End is called.
  void PlayJob(RunStatus status = {}) {
    keeper_ = StatusKeeper::Open(run_dir()).value();
    status.updated = absl::Now();
    ASSERT_TRUE(keeper_->Replace(std::move(status)).ok());
  }
  void End() {
    ASSERT_TRUE(keeper_->End(State::kFinished).ok());
    keeper_.reset();
  }

  static bool WaitForOutput(const Process& process, const std::string& pattern) {
    return WaitUntil([&] { return ::testing::Value(process.out(), ContainsRegex(pattern)); });
  }
  static void AppendTo(const std::filesystem::path& file, const std::string& text) {
    std::ofstream(file, std::ios::app) << text;
  }

  std::unique_ptr<StatusKeeper> keeper_;
};
using WatchingMpiTest = WatchingTest;

TEST_F(WatchingMpiTest, TheyShowEachRankOfAJobAndEndWithIt) {
  Process job(Launch("-n 2", "steps=1000000 save_every=0 summary_every=5 chatty=1"));
  ASSERT_TRUE(WaitForStep(1));
  Process watch(On("status", "--watch --interval 0.1"));
  Process logs(On("logs", "--follow"));
  const std::string row =
      absl::StrCat(" +", HostName(), " +[0-9]+ +[0-9.e+]+ +[0-9.]+ MiB +[a-z][^\n]*\n");
  EXPECT_TRUE(
      WaitForOutput(watch, absl::StrCat("Activity\n0", row, "1", row, "\nloss [^\n]* at step")))
      << watch.out();
  kill(PidOf(1), SIGSTOP);
  EXPECT_TRUE(WaitForOutput(watch, "\n0 [^\n]*waiting for[^\n]*\n1 [^\n]*silent for"))
      << watch.out();
  kill(PidOf(1), SIGCONT);

  ASSERT_THAT(Operate("stop"), Prints("has stopped"));
  EXPECT_THAT(watch.Wait(), Prints("State +preempted"));
  const ProcessResult followed = logs.Wait();
  EXPECT_THAT(followed, Prints(absl::StrCat("\n", Status().step, "\n")));
  EXPECT_THAT(followed, Prints("\n\\[convoy\\] [^\n]*Stopped"));
  EXPECT_EQ(CountOccurrences(followed.out, "\n1\n"), 1);
  EXPECT_THAT(Operate("logs", "--rank 1"), Prints("rank 1 of 2 starts"));
  EXPECT_THAT(Operate("logs", "--rank 2"), ExitsWith(2, "no logs of rank 2"));
}

TEST_F(WatchingMpiTest, WithoutALauncherThereAreRanksButNoLogs) {
  Process job(Bare(2, kEndless));
  ASSERT_TRUE(WaitUntil([&] {
    const RunStatus status = Status();
    return status.rank_states.size() == 2 && status.rank_states[1].steps_per_second > 0;
  }));
  EXPECT_THAT(Operate("logs", "--follow"), ExitsWith(2, "Only `convoy run` keeps them"));
  Process watch(On("status", "--watch --json --interval 0.1"));
  EXPECT_TRUE(WaitForOutput(watch, R"("rank":1,"resident_bytes":[1-9][0-9]{6})"));
  ASSERT_THAT(Operate("stop"), Prints("has stopped"));
  EXPECT_THAT(watch.Wait(), Prints(R"("rank_states":\[\],"ranks":2[^)"
                                   "\n"
                                   R"(]*"preempted")"));
}

TEST_F(WatchingTest, LogsComeInTheOrderOfTheRanksAndStayText) {
  PlayJob();
  std::filesystem::create_directory(InRun("logs"));
  WriteFile(InRun("logs/rank-0.log"), "first\n" + std::string(100'000, 'x') + "\nä\x1b[2J\r\n");
  WriteFile(InRun("logs/rank-2.log"), "two\nunfinished");
  WriteFile(InRun("logs/rank-10.log"), "ten\n");
  WriteFile(InRun("logs/convoy.log"), "verdict\n");
  EXPECT_EQ(Operate("logs", "--all --tail 1").out,
            "[0] ä\\x1b[2J\n[2] unfinished\n[10] ten\n[convoy] verdict\n");
  EXPECT_EQ(Operate("logs", "--tail 2").out,
            std::string(100'000, 'x') + "\nä\\x1b[2J\n[convoy] verdict\n");

  Process follow(On("logs", "--rank 2 --follow"));
  ASSERT_TRUE(WaitForOutput(follow, "two"));
  AppendTo(InRun("logs/rank-2.log"), " no more\nlast");
  End();
  EXPECT_EQ(follow.Wait().out, "two\nunfinished no more\nlast\n");
}

TEST_F(WatchingTest, ThePlotShowsSpikesAndFollowsAFileThatGrowsAndIsCut) {
  PlayJob();
  const std::filesystem::path metrics = InRun("metrics.jsonl");
  WriteFile(metrics,
            "{\"step\":0,\"lr\":9,\"loss\":6}\n{\"step\":1,\"loss\":null}\n"
            "{\"step\":62,\"loss\":0}\n{\"step\":63,\"loss\":3}\n{\"step\":64,\"lo");
  Process watch(On("status", "--watch --interval 0.1"));
  ASSERT_TRUE(WaitForOutput(watch, "Failures"));
  EXPECT_THAT(watch.out(),
              ContainsRegex("loss 3 at step 63\n +6 \\|\\*!\n( +\\|\n){2} +\\| {63}\\*\n"
                            "( +\\|\n){2} +0 \\| {62}\\*\n +step  0 -+ 63\n"));
  AppendTo(metrics, "ss\":2}\n");
  EXPECT_TRUE(WaitForOutput(watch, "loss 2 at step 64"));
  WriteFile(metrics, "{\"step\":0,\"loss\":1e308}\n{\"step\":1,\"loss\":-1e308}\n");
  End();
  EXPECT_THAT(watch.Wait(), Prints("loss -1e\\+308 at step 1\n +1e\\+308 \\|\\*\n"));
  EXPECT_THAT(Operate("status", "--watch --metric lost"),
              Prints("no value of 'lost' yet. It has loss."));
}

TEST_F(WatchingTest, OnATerminalEachFrameFitsAndOnlyItsOwnCodesSteerTheCursor) {
  RunStatus status{.ranks = 100};
  for (int rank = 0; rank < status.ranks; ++rank) {
    status.rank_states.push_back({.rank = rank,
                                  .host = "\x1b]0;\n",
                                  .activity = std::string(200, '\a'),
                                  .gpu_bytes = 1 << 30,
                                  .since_progress = absl::Seconds(rank == 77 ? 60 : 0)});
  }
  PlayJob(status);
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  if (!terminal || unlockpt(terminal.get()) != 0) GTEST_SKIP() << "There are no terminals here.";
  const winsize size{.ws_row = 24, .ws_col = 70};
  ASSERT_EQ(ioctl(terminal.get(), TIOCSWINSZ, &size), 0);
  const Process watch(
      Command{"sh", "-c", R"(TERM=xterm exec "$@" >"$0")", ptsname(terminal.get())} +
      On("status", "--watch --interval 0.1"));
  std::string shown;
  ASSERT_TRUE(WaitUntil([&] {
    std::array<char, 4096> bytes{};
    shown.append(bytes.data(),
                 std::max<ssize_t>(0, read(terminal.get(), bytes.data(), bytes.size())));
    return absl::StrContains(shown, "\x1b[J");
  }));
  const std::string frame = shown.substr(0, shown.find('\x1b'));
  const int lines = CountOccurrences(frame, "\n");
  EXPECT_TRUE(shown.starts_with(absl::StrCat(frame, "\x1b[", lines, "A\x1b[J"))) << shown;
  EXPECT_LT(lines, 24);
  EXPECT_THAT(frame, Not(ContainsRegex("[^\r\n]{70}|\a")));
  EXPECT_THAT(frame, ContainsRegex(R"(77 +\\x1b\]0;\\x0a .* 1.0 GiB +for 1m without)"));
  EXPECT_THAT(frame, HasSubstr("Failures"));
}

TEST(RankStatesTest, ALargeJobListsTheChiefAndTheRanksThatHoldItUp) {
  Watchdog watchdog(1000, {}, "here");
  for (int rank = 0; rank < watchdog.size(); ++rank) {
    const Heartbeat beat{.waiting = rank != 700};
    watchdog.Hear(rank, beat, absl::ZeroDuration());
    if (rank != 900) watchdog.Hear(rank, beat, absl::Seconds(30));
  }
  const std::vector<RankState> listed = RankObserver().Observe(watchdog, absl::Seconds(30));
  EXPECT_EQ(listed.size(), RankObserver::kMostListed);
  EXPECT_THAT(MostNotable(listed, 3),
              ElementsAre(Field(&RankState::rank, 0), Field(&RankState::rank, 700),
                          Field(&RankState::rank, 900)));
}

}  // namespace
}  // namespace convoy::test
