// Snapshots in memory on several simulated hosts.
#include "tests/snapshots/snapshot_test.h"

namespace convoy::test {
namespace {

TEST_F(SnapshotMpiTest, ACopySurvivesALostHostAndLoadsOnFewerRanks) {
  OnHosts(3, [&] {
    Process job(Launch("--hosts host1,host2:2,host3 --min-ranks 2 --hang-timeout 2",
                       "pause=13,23 faults=hold@16,kill@26"));
    ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
    EXPECT_EQ(KeeperProcesses().size(), 3U);
    Do("halt", "host2");
    const ProcessResult result = job.Wait();
    ASSERT_THAT(result, ExitsWith(0, "Going on with 2 ranks"));
    EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13), SnapshotAt(23)));
    ExpectEachStepOnceInTheMetrics();
    ExpectTheBitsOf();
    EXPECT_TRUE(WaitUntil([&] { return LeftoversOnHosts().empty(); }));
  });
}

TEST_F(SnapshotMpiTest, ASpareResumesFromTheCopyOfAHostThatIsCutOff) {
  OnHosts(3, [&] {
    Process job(
        Launch("-n 2 --hosts host1,host2,host3 --hang-timeout 2", "pause=13 faults=hold@16"));
    ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
    Do("cut", "host2");
    const ProcessResult result = job.Wait();
    ASSERT_THAT(result, ExitsWith(0, "host3"));
    EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13)));
    ExpectTheBitsOf();
  });
}

TEST_F(SnapshotMpiTest, WithAHostAndItsCopyLostTheJobGoesBackToDisk) {
  OnHosts(3, [&] {
    Process job(Launch("--hosts host1,host2,host3 --hang-timeout 2", "pause=13 faults=hold@16"));
    ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
    // Both hosts lose their memory before the launcher can act.
    kill(job.pid(), SIGSTOP);
    Do("kill", "host2");
    Do("kill", "host3");
    kill(job.pid(), SIGCONT);
    const ProcessResult result = job.Wait();
    ASSERT_THAT(result,
                ExitsWith(0, "Passing over the snapshot .* No host has the share of rank 1"));
    EXPECT_THAT(Starts(result), ElementsAre(0, 10));
    ExpectTheBitsOf();
  });
}

TEST_F(SnapshotMpiTest, ALauncherWithoutRanksGathersTheSnapshotFromTheHostsThatAreLeft) {
  OnHosts(3, [&] {
    Process job(
        Launch("--hosts host2,host3 --max-restarts 0 --hang-timeout 2", "pause=13 faults=hold@16"));
    ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
    Do("halt", "host2");
    ASSERT_THAT(job.Wait(), ExitsWith(1, "is now a checkpoint"));
    ASSERT_THAT(Checkpoints(), ElementsAre(0, 10, SnapshotAt(13)));
    ExpectTheBitsOf(absl::StrCat("steps=", Checkpoints().back()));
  });
}

TEST_F(SnapshotMpiTest, NoKeeperOutlivesAKilledLauncherEvenOnAHostThatIsCutOff) {
  OnHosts(3, [&] {
    Process job(Launch("--hosts host1,host2,host3 --hang-timeout 2", "pause=13 faults=hold@16"));
    ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
    ASSERT_EQ(KeeperProcesses().size(), 3U);
    for (const pid_t keeper : KeeperProcesses()) EXPECT_THAT(FilesOf(keeper), Not(IsEmpty()));
    Do("cut", "host3");
    kill(job.pid(), SIGKILL);
    EXPECT_TRUE(WaitUntil([&] { return KeeperProcesses().empty(); }));
  });
}

}  // namespace
}  // namespace convoy::test
