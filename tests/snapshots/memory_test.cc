// Snapshots in memory on a host that has little memory to spare.
#include "tests/snapshots/snapshot_test.h"

namespace convoy::test {
namespace {

constexpr const char* kShort = "Memory is too short for snapshots";

// The job sees mounts of its own, through which a test decides what the system seems to have.
class SnapshotMemoryMpiTest : public SnapshotMpiTest {
 protected:
  void SetUp() override {
    const ProcessResult trial = RunProcess(After("mount -n -t tmpfs none /dev/shm", {"true"}));
    if (trial.exit_code != 0) GTEST_SKIP() << "Namespaces are not allowed here: " << trial.err;
  }

  static Command After(const std::string& mounts, const Command& command) {
    return Command{"unshare", geteuid() == 0 ? "-m" : "-mr", "sh",
                   "-c",      mounts + R"( && exec "$@")",   "sh"} +
           command;
  }
};

TEST_F(SnapshotMemoryMpiTest, ASmallDevShmDoesNotMatter) {
  const ProcessResult result = RunProcess(After("mount -n -t tmpfs -o size=512k none /dev/shm",
                                                Launch("-n 1", "pause=13 faults=kill@16")));
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13)));
}

TEST_F(SnapshotMemoryMpiTest, NearItsGroupsLimitTheJobSaysSoOnceAndRunsOnDiskAlone) {
  const std::string limited =
      "mount -n -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory && "
      "echo 1003000000 | tee memory.max >memory/memory.limit_in_bytes && "
      "echo 1000000000 | tee memory.current >memory/memory.usage_in_bytes";
  const ProcessResult result =
      RunProcess(After(limited, Launch("-n 2", "pause=13,23 unsure=1 faults=kill@16")));
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_EQ(CountOccurrences(result.err, kShort), 1) << result;
  EXPECT_THAT(Starts(result), ElementsAre(0, 10));
  ExpectTheBitsOf();
}

TEST_F(SnapshotMemoryMpiTest, TheMemoryIsGivenBackWhenTheHostRunsShort) {
  const std::string meminfo = folder_ / "meminfo";
  WriteFile(meminfo, "MemTotal: 9000000 kB\nMemAvailable: 8000000 kB\n");
  Process job(After("mount -n --bind " + meminfo + " /proc/meminfo",
                    Launch("-n 2", "pause=13 faults=wait@16")));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  const pid_t keeper = KeeperProcesses().at(0);
  EXPECT_EQ(ReadFile(absl::StrCat("/proc/", keeper, "/oom_score_adj")), "1000\n");
  EXPECT_THAT(FilesOf(keeper), Not(IsEmpty()));
  std::fstream(meminfo) << "MemTotal: 9000000 kB\nMemAvailable:     100 kB\n";
  EXPECT_TRUE(WaitUntil([&] { return FilesOf(keeper).empty(); }));
  WriteFile(run_dir() + "/go", "");
  ASSERT_THAT(job.Wait(), ExitsWith(0, ""));
  EXPECT_EQ(Status().attempts, 1);
}

TEST_F(SnapshotMpiTest, AKeeperHoldsTwoSnapshotsAndEndsWithAKilledLauncher) {
  Process job(Launch("-n 2", "save_every=0 pause=3,8,13 faults=hold@16"));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  // Each snapshot has a manifest, and a file for each rank.
  EXPECT_EQ(FilesOf(KeeperProcesses().at(0)).size(), 6U);
  kill(job.pid(), SIGKILL);
  EXPECT_TRUE(WaitUntil([&] { return Leftovers().empty(); }));
}

}  // namespace
}  // namespace convoy::test
