// What becomes of a snapshot in memory when the launcher ends.
#include "tests/snapshots/snapshot_test.h"

namespace convoy::test {
namespace {

TEST_F(SnapshotMpiTest, ALauncherThatGivesUpFirstWritesTheSnapshotToDisk) {
  ASSERT_THAT(Train("-n 2 --max-restarts 0", "pause=13 faults=kill@16"),
              ExitsWith(1, "The snapshot of step 1[34] in memory is now a checkpoint"));
  ASSERT_THAT(Checkpoints(), ElementsAre(0, 10, SnapshotAt(13)));
  const int64_t rescued = Checkpoints().back();
  EXPECT_THAT(RunProcess({CONVOY_PROGRAM, "verify", run_dir()}), ExitsWith(0, ""));
  EXPECT_THAT(Leftovers(), IsEmpty());

  EXPECT_THAT(Starts(Train("-n 1", "")), ElementsAre(rescued));
  ExpectEachStepOnceInTheMetrics();
  ExpectTheBitsOf();

  std::filesystem::remove_all(run_dir() + "/checkpoints/step-30");
  EXPECT_THAT(Starts(Train("-n 1", "")), ElementsAre(20));
}

TEST_F(SnapshotMpiTest, ASnapshotThatHasFailedTwiceIsNotWritten) {
  ASSERT_THAT(Train("-n 1 --max-restarts 2", "pause=13 faults=kill@16,kill@0,kill@0"),
              ExitsWith(1, "is not written to disk, since the job has failed twice from it"));
  EXPECT_THAT(Checkpoints(), ElementsAre(0, 10));
}

TEST_F(SnapshotMpiTest, AJobThatFailsWhileItStopsLeavesItsSnapshotOnDisk) {
  Process job(Launch("-n 2", "pause=13 faults=hold@16"));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  // As a scheduler does, signal the keeper too.
  kill(KeeperProcesses().at(0), SIGTERM);
  kill(job.pid(), SIGTERM);
  ASSERT_TRUE(WaitUntil([&] { return absl::StrContains(job.err(), "saving and stopping"); }));
  KillRanks();
  ASSERT_THAT(job.Wait(), ExitsWith(1, "the job was to stop"));
  EXPECT_THAT(Checkpoints(), ElementsAre(0, 10, SnapshotAt(13)));
}

TEST_F(SnapshotMpiTest, TheStepsOfASnapshotThatIsWrittenToDiskCountAsKept) {
  // The only checkpoint before the snapshot is that of step 0, which holds no time.
  ASSERT_THAT(Train("-n 1 --max-restarts 0", "pause=5 faults=kill@8"),
              ExitsWith(1, "is now a checkpoint"));
  EXPECT_GT(Status().saved_time, absl::ZeroDuration());
  EXPECT_EQ(Status().kept_time, Status().saved_time);
}

TEST_F(SnapshotMpiTest, APreemptionRightAfterAResumeFromMemoryLosesNoStep) {
  ASSERT_THAT(Train("-n 2", "pause=13 faults=kill@16,term@0"), ExitsWith(75, "Preempted"));
  ASSERT_THAT(Checkpoints(), ElementsAre(0, 10, ::testing::Ge(13)));
  ExpectTheBitsOf(absl::StrCat("steps=", Checkpoints().back()));
}

TEST_F(SnapshotMpiTest, APreemptionBeforeTheNextAttemptHasResumedLosesNoSnapshot) {
  const Command stalling = {
      "sh", "-c", R"([ "$CONVOY_ATTEMPT" = 1 ] && exec "$@"; echo holds at 0; exec sleep 100)",
      "sh"};
  Process job(Launch("-n 1", stalling + Trainer("pause=13 faults=kill@16")));
  ASSERT_TRUE(WaitUntilItHolds(job)) << job.err();
  kill(job.pid(), SIGTERM);
  ASSERT_THAT(job.Wait(), ExitsWith(75, "is now a checkpoint"));
  EXPECT_THAT(Checkpoints(), ElementsAre(0, 10, SnapshotAt(13)));
}

}  // namespace
}  // namespace convoy::test
