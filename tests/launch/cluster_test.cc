// Jobs on three simulated hosts, and the chaos test.
#include <array>
#include <iostream>
#include <map>
#include <random>

#include "absl/time/clock.h"
#include "core/environment.h"
#include "tests/launch/launch_test.h"

namespace convoy::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Kind = Verdict::Kind;

class ClusterMpiTest : public LaunchTest {
 protected:
  void SetUp() override {
    const ProcessResult trial = RunProcess({CONVOY_TEST_HOSTS, "1", "--", "true"});
    if (trial.exit_code != 0) GTEST_SKIP() << "Namespaces are not allowed here: " << trial.err;
  }

  // Runs `command` on host1, and beside it `script` once the job has saved step 20. Afterwards it
  // prints what is left on the hosts, which their end would hide.
  ProcessResult RunOnHosts(const Command& command, const std::string& script = "true") const {
    const std::string whole = absl::StrCat(R"(
      run_dir=$1; shift
      "$@" & job=$!
      until [ -d "$run_dir/checkpoints/step-20" ] || ! kill -0 $job 2>&-; do sleep 0.01; done
      )",
                                           script, R"(
      wait $job; status=$?
      grep -l -s -x -e convoy -e faulty_trainer -e prted -e orted /proc/[0-9]*/comm | sed 's/^/left: /'
      find /run/test-hosts/host[0-9] -type f | sed 's/^/left: /'
      exit $status)");
    return RunProcess(Command{CONVOY_TEST_HOSTS, "3", "--", "sh", "-c", whole, "sh", run_dir()} +
                      command);
  }

  Command LaunchOnHosts(const std::string& flags, const Command& program) const {
    return Launch("--hosts host1,host2,host3 --hang-timeout 2 " + flags, program);
  }
};

TEST_F(ClusterMpiTest, ACrashIsBlamedOnItsHostWithTheRunDirectoryHiddenFromWorkers) {
  WriteFile(folder_ / "hosts", "host2 slots=2\nhost1  # The launcher's.\nhost3\n");
  const Command hiding = {"sh", "-c", R"x([ "$(hostname)" = host1 ] ||
      mount -n -t tmpfs -o ro none "$CONVOY_RUN_DIR" && exec "$@")x",
                          "sh"};
  const ProcessResult result = RunOnHosts(
      Launch("--hostfile " + (folder_ / "hosts").string(), hiding + Trainer("fault=kill rank=2")));
  EXPECT_THAT(result, ExitsWith(0, "rank 2 on host2.*SIGKILL"));
  EXPECT_EQ(Failure().kind, Kind::kCrash);
  EXPECT_EQ(CountOccurrences(result.out, "left: "), 0) << result;
  EXPECT_THAT(ReadFile(run_dir() + "/logs/rank-3.log"), HasSubstr("rank 3 of 4 starts"));
  ExpectTheBitsOfAnUndisturbedRun();
}

TEST_F(ClusterMpiTest, AJobOutlivesAHost) {
  const ProcessResult result =
      RunOnHosts(LaunchOnHosts("", Trainer("steps=200")), "test-hosts kill host3");
  EXPECT_THAT(result, ExitsWith(0, "rank 2 on host3.*the host is lost"));
  EXPECT_EQ(Failure().kind, Kind::kLostHost);
  EXPECT_EQ(CountOccurrences(result.out, "left: "), 0) << result;
  ExpectTheBitsOfAnUndisturbedRun(200);
}

TEST_F(ClusterMpiTest, ACutNamesBothSidesAndTheRestGoOnWithTheSameBatch) {
  const ProcessResult result = RunOnHosts(
      LaunchOnHosts("--min-ranks 2", Trainer("steps=200 step_ms=10")), "test-hosts cut host2");
  EXPECT_THAT(result,
              ExitsWith(0, R"(from host2 \(rank 1\).* host1 \(rank 0\), host3 \(rank 2\))"));
  EXPECT_EQ(Failure().kind, Kind::kLostHost);
  EXPECT_THAT(result.out, HasSubstr("rank 0 of 2 starts"));
  EXPECT_EQ(CountOccurrences(result.out, "left: "), 0) << result;
  ExpectTheBitsOfAnUndisturbedRun(200);
}

TEST_F(ClusterMpiTest, AHostThatIsDownAtTheStartIsNamedByRunAndByDoctor) {
  const Command cut_first = {"sh", "-c", R"(test-hosts cut host3 && exec "$@")", "sh"};
  EXPECT_THAT(RunOnHosts(cut_first + LaunchOnHosts("--min-ranks 2", Trainer(""))),
              ExitsWith(0, "Cannot start ranks from host1 on host3"));
  EXPECT_THAT(RunOnHosts(cut_first + Convoy("doctor --hosts host1,host2,host3 --run-dir " +
                                            run_dir() + "/new"),
                         "")
                  .out,
              AllOf(ContainsRegex("host3\n +FAIL .*ssh host3 true"), HasSubstr("among 2 ranks")));
}

// Kills and freezes ranks at seeded moments. CONVOY_CHAOS_FAULTS and CONVOY_CHAOS_SEED ask for more
// faults, and others.
class ChaosMpiTest : public LaunchTest {
 protected:
  static constexpr int kRanks = 3;
  static constexpr int kFaultsPerRun = 4;

  // Strikes the attempt that is starting, and returns the rank that it struck.
  int Strike(int signal, int attempt) {
    const int rank = static_cast<int>(random_() % kRanks);
    const std::filesystem::path pid_file = folder_ / "pids" / absl::StrCat(rank, ".", attempt);
    std::error_code absent;
    EXPECT_TRUE(
        WaitUntil([&] { return std::filesystem::file_size(pid_file, absent) > 0 && !absent; }));
    const pid_t pid = std::stoi(ReadFile(pid_file));

    // The trainer notes each phase that it enters.
    const char* phase = std::array{"", "restore", "step", "save"}.at(random_() % 4);
    EXPECT_TRUE(WaitUntil([&] { return absl::StrContains(ReadFile(pid_file), phase); }));
    absl::SleepFor(absl::Microseconds(random_() % (*phase == '\0' ? 150'000 : 20'000)));
    const std::vector<std::string> phases =
        absl::StrSplit(ReadFile(pid_file), '\n', absl::SkipEmpty());
    kill(pid, signal);
    ++struck_in_[absl::StrCat(signal == SIGKILL ? "killed in " : "frozen in ",
                              phases.size() == 1 ? "start-up" : phases.back())];
    return rank;
  }

  void RunWithFaults() {
    std::filesystem::remove_all(run_dir());
    std::filesystem::remove_all(folder_ / "pids");
    std::filesystem::create_directory(folder_ / "pids");
    // Until its last attempt the job has no end, so that every fault finds it running.
    Process launcher(
        Launch(absl::StrCat("--hang-timeout 1.5 -n ", kRanks, " --max-restarts ", kFaultsPerRun),
               Trainer("steps=1000000 save_every=5 save_ms=10 restore_ms=20")));
    for (int attempt = 1; attempt <= kFaultsPerRun; ++attempt) {
      const int signal = random_() % 3 == 0 ? SIGSTOP : SIGKILL;
      const int rank = Strike(signal, attempt);
      ASSERT_TRUE(WaitUntil([&] { return Status().attempts > attempt; })) << launcher.err();
      const Verdict verdict = Status().failures.at(attempt - 1).verdict;
      EXPECT_EQ(verdict.rank, rank) << verdict.message;
      EXPECT_EQ(verdict.kind, signal == SIGKILL ? Kind::kCrash : Kind::kHang) << verdict.message;
    }
    ASSERT_TRUE(WaitForStep(Status().step + 1));
    kill(launcher.pid(), SIGTERM);
    ASSERT_THAT(launcher.Wait(), ExitsWith(75, ""));
    EXPECT_THAT(Leftovers(), IsEmpty());
    std::filesystem::remove_all(folder_ / "reference");
    ExpectTheBitsOfAnUndisturbedRun(Status().step);
  }

  std::mt19937_64 random_ = std::mt19937_64(IntFromEnvironment("CONVOY_CHAOS_SEED").value_or(1));
  std::map<std::string, int> struck_in_;
};

TEST_F(ChaosMpiTest, EveryVerdictNamesTheRankThatWasStruckAndTheBitsAreTheSame) {
  const int faults = IntFromEnvironment("CONVOY_CHAOS_FAULTS").value_or(kFaultsPerRun);
  for (int done = 0; done < faults && !HasFatalFailure(); done += kFaultsPerRun) RunWithFaults();
  for (const auto& [phase, count] : struck_in_) std::cout << count << ' ' << phase << '\n';
}

}  // namespace
}  // namespace convoy::test
