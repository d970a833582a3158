// Restarts from a snapshot in memory, on one host.
#include "tests/snapshots/snapshot_test.h"

namespace convoy::test {
namespace {

TEST_F(SnapshotMpiTest, KilledAndHungRanksAndErrorsCostOnlyTheStepsSinceTheSnapshot) {
  const ProcessResult result =
      Train("-n 2 --hang-timeout 2", "pause=3,13,23 faults=kill@6,hang@16,throw@26");
  ASSERT_THAT(result, ExitsWith(0, "Resuming from the snapshot of step [34] in memory"));
  EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(3), SnapshotAt(13), SnapshotAt(23)));
  EXPECT_THAT(Checkpoints(), ElementsAre(0, 10, 20, 30));
  ExpectEachStepOnceInTheMetrics();
  ExpectTheBitsOf();
  EXPECT_THAT(Leftovers(), IsEmpty());
  // The three pauses are in steps that were kept.
  EXPECT_GE(Status().kept_time, absl::Milliseconds(3 * 60));
}

TEST_F(SnapshotMpiTest, AreTurnedOffByTheFlag) {
  const ProcessResult result = Train("-n 2 --no-memory-snapshots", "pause=13 faults=kill@16");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, 10));
}

TEST_F(SnapshotMpiTest, TheLastWholeSnapshotSurvivesAFaultDuringTheNext) {
  // The third snapshot is written over the first, and the rank dies before it counts.
  const ProcessResult result = Train("-n 1", "save_every=0 pause=3,8,13 faults=kill@14");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, Within(8, 12)));
  ExpectTheBitsOf();
}

TEST_F(SnapshotMpiTest, ASaveThatIsCutShortIsMadeAgainAndANewerCheckpointWins) {
  const ProcessResult result = Train("-n 2", "pause=16 faults=kill_in_save@20,kill@21");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, Within(16, 18), 20));
  EXPECT_THAT(Checkpoints(), ElementsAre(0, 10, 20, 30));
  ExpectEachStepOnceInTheMetrics();
}

TEST_F(SnapshotMpiTest, NeitherARequestedSaveNorTheBestStepIsLost) {
  // The request is made in the snapshot's step, 14, and its save is due in step 15.
  const ProcessResult result =
      Train("-n 2", "save_every=0 best=5 pause=13 unsure=1 ask=1 faults=kill_in_save@15");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Checkpoints(), ElementsAre(5, 15, 30));
}

TEST_F(SnapshotMpiTest, ListenersAndSinksHearOnlyOfCheckpoints) {
  const ProcessResult result = Train("-n 2", "spy=1 pause=13 faults=kill@16");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13)));
  EXPECT_THAT(NumbersAfter("saved", result.out), ElementsAre(0, 10, 20, 30));
  EXPECT_THAT(NumbersAfter("flushed", result.out), ElementsAre(10, 20, 30));
}

TEST_F(SnapshotMpiTest, ASecondSaverMaySaveDuringASnapshot) {
  const std::string exported = folder_ / "exported";
  const ProcessResult result = Train("-n 2", "pause=13 faults=kill@16 export=" + exported);
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13)));
  EXPECT_THAT(RunProcess({CONVOY_PROGRAM, "verify", exported}), ExitsWith(0, ""));
}

TEST_F(SnapshotMpiTest, ARecoveryInTheSameProcessesUsesTheSnapshot) {
  const ProcessResult result = Train("-n 2", "pause=13 faults=unavailable@16");
  ASSERT_THAT(result, ExitsWith(0, "Recovering"));
  EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13)));
  EXPECT_EQ(Status().attempts, 1);
  ExpectEachStepOnceInTheMetrics();
  ExpectTheBitsOf();
}

TEST_F(SnapshotMpiTest, AfterTwoFailuresFromOneSnapshotTheJobGoesBackToDisk) {
  const ProcessResult result = Train("-n 2", "pause=13 faults=kill@16,kill@0,kill@0");
  ASSERT_THAT(result, ExitsWith(0, "Passing over the snapshot .* has failed twice from it"));
  EXPECT_THAT(Starts(result), ElementsAre(0, SnapshotAt(13), SnapshotAt(13), 10));
  ExpectEachStepOnceInTheMetrics();
  ExpectTheBitsOf();
}

TEST_F(SnapshotMpiTest, ASnapshotThatGetsNoFurtherThanTheFailureCountsAsTheSameOne) {
  const ProcessResult result =
      Train("-n 1", "save_every=0 pause=3 later_pause=8 faults=throw@20,throw@19,throw@18");
  ASSERT_THAT(result, ExitsWith(0, "has failed twice from it"));
  EXPECT_THAT(Starts(result), ElementsAre(0, Within(3, 18), Within(8, 18), 0));
}

TEST_F(SnapshotMpiTest, ADamagedSnapshotIsPassedOver) {
  Process job(Launch("-n 2", "pause=13 faults=hold@16"));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  for (const std::filesystem::path& path : FilesOf(KeeperProcesses().at(0))) {
    if (file_size(path) < 100'000) continue;
    std::fstream(path, std::ios::in | std::ios::out).seekp(99'000) << "damage";
  }
  KillRanks();
  const ProcessResult result = job.Wait();
  ASSERT_THAT(result, ExitsWith(0, "Passing over the snapshot .* do not match their checksum"));
  EXPECT_THAT(Starts(result), ElementsAre(0, 10));
  ExpectTheBitsOf();
}

TEST_F(SnapshotMpiTest, AKilledKeeperIsReplacedForTheNextAttempt) {
  Process job(Launch("-n 2", "pause=13,23 faults=hold@16,kill@26"));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  kill(KeeperProcesses().at(0), SIGKILL);
  KillRanks();
  const ProcessResult result = job.Wait();
  ASSERT_THAT(result, ExitsWith(0, "The snapshots in memory are lost"));
  EXPECT_THAT(Starts(result), ElementsAre(0, 10, SnapshotAt(23)));
}

TEST_F(SnapshotMpiTest, AKilledKeeperFailsNoAttempt) {
  Process job(Launch("-n 2", "save_every=0 pause=13 unsure=1 faults=wait@2"));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  kill(KeeperProcesses().at(0), SIGKILL);
  WriteFile(run_dir() + "/go", "");
  ASSERT_THAT(job.Wait(), ExitsWith(0, "A snapshot in memory has failed"));
  EXPECT_EQ(Status().attempts, 1);
  ExpectTheBitsOf();
}

}  // namespace
}  // namespace convoy::test
