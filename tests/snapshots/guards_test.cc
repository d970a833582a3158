// Snapshots in memory hold no step that a guard rejects.
#include "tests/snapshots/snapshot_test.h"

namespace convoy::test {
namespace {

TEST_F(SnapshotMpiTest, ARollbackDiscardsTheSnapshots) {
  // After the rollback, the job takes snapshots again, and resumes from one with its batch skipped.
  const ProcessResult result = Train("-n 2", "guard=rollback nan=17 pause=13,23 faults=kill@26");
  ASSERT_THAT(result, ExitsWith(0, "Rolling back to step 10"));
  EXPECT_THAT(Starts(result), ElementsAre(0, 10, SnapshotAt(23)));
  ExpectEachStepOnceInTheMetrics();
  ExpectTheBitsOf("guard=rollback nan=17");
}

TEST_F(SnapshotMpiTest, ARunThatMayRollBackTakesNoneBeforeItsFirstCheckpoint) {
  const ProcessResult result =
      Train("-n 2", "guard=rollback nan=17 save_every=0 pause=3 unsure=1 faults=kill@6");
  ASSERT_THAT(result, ExitsWith(0, "Rolling back to step 0"));
  EXPECT_THAT(Starts(result), ElementsAre(0, 0, 0));
  ExpectTheBitsOf("guard=rollback nan=17");
}

TEST_F(SnapshotMpiTest, AfterADivergenceTheJobRestartsFromDisk) {
  const ProcessResult result = Train("-n 2", "nan=17 nan_once=1 pause=13");
  ASSERT_THAT(result, ExitsWith(0, "Training diverged in step 17"));
  EXPECT_THAT(Starts(result), ElementsAre(0, 10));
  ExpectTheBitsOf();
}

TEST_F(SnapshotMpiTest, ARunThatDivergesForGoodLeavesAStepBeforeTheBadOne) {
  ASSERT_THAT(Train("-n 2 --max-restarts 1", "nan=17 pause=13"),
              ExitsWith(1, "Training diverged in step 17"));
  ASSERT_THAT(Checkpoints(), ElementsAre(0, 10, AnyOf(13, 14, 15)));
  ExpectTheBitsOf(absl::StrCat("steps=", Checkpoints().back()));
}

TEST_F(SnapshotMpiTest, AStepThatASpikeCastsDoubtOnIsNotWrittenToDisk) {
  // The snapshot of step 14 is whole when step 15, whose loss shows the spike, begins.
  ASSERT_THAT(Train("-n 2 --max-restarts 0", "spike=15 pause=13 unsure=1 faults=settle@15"),
              ExitsWith(1, "Training diverged in step 15: 'loss' has spiked"));
  EXPECT_LT(Checkpoints().back(), 14);
}

TEST_F(SnapshotMpiTest, ReplicasThatHaveDivergedAreNotWrittenToDisk) {
  ASSERT_THAT(Train("-n 2 --max-restarts 0", "diverge=12 pause=13"),
              ExitsWith(1, "The replicas have diverged by step 18"));
  EXPECT_THAT(Checkpoints(), ElementsAre(0, 10));
}

TEST_F(SnapshotMpiTest, NoneHoldsABadLossWhenTheGuardIsOff) {
  // With one rank, the snapshot would be that of the step with the pause.
  const ProcessResult result = Train("-n 1", "guard=off nan=13 pause=13 unsure=1 faults=kill@15");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, Not(13)));
}

TEST_F(SnapshotMpiTest, AHookThatBlocksSavesOnOneRankBlocksSnapshotsToo) {
  const ProcessResult result = Train("-n 2", "pause=13 block=16 faults=kill@18");
  ASSERT_THAT(result, ExitsWith(0, ""));
  EXPECT_THAT(Starts(result), ElementsAre(0, 10));
}

}  // namespace
}  // namespace convoy::test
