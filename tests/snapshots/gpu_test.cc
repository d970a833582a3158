// Snapshots in memory of a job on the stand-in for GPUs.
#include "keeper/internal/keepers.h"
#include "tests/snapshots/snapshot_test.h"

namespace convoy::test {
namespace {

class SnapshotGpuMpiTest : public SnapshotMpiTest {
 protected:
  Command OnStandIn() const { return {"env", "STAND_IN_DIR=" + folder_.path().string()}; }

  // Asks the head keeper, whose ticket the ranks have in their environment.
  bool HasSnapshot() const {
    const std::string prefix = absl::StrCat(kKeeperVariable, "=");
    for (const pid_t pid : Processes()) {
      std::ifstream variables(absl::StrCat("/proc/", pid, "/environ"));
      for (std::string entry; std::getline(variables, entry, '\0');) {
        if (!entry.starts_with(prefix)) continue;
        return Keepers(entry.substr(prefix.size()), {.attempt = 1}).Peek().value().has_value();
      }
    }
    return false;
  }
};

TEST_F(SnapshotGpuMpiTest, HoldsTheBitsThatWereOnTheGpus) {
  const Command example = OnStandIn() + Command{CONVOY_STAND_IN_EXAMPLE} +
                          Words("--device cuda --save-every 0 --steps");
  Process job(Launch("-n 2 --max-restarts 0", example + Command{"1000000"}));
  ASSERT_TRUE(WaitUntil([&] { return job.HasExited() || HasSnapshot(); }));
  KillRanks(CONVOY_STAND_IN_EXAMPLE);
  ASSERT_THAT(job.Wait(), ExitsWith(1, "is now a checkpoint"));

  const std::string reference = folder_ / "reference";
  const Command rest = {absl::StrCat(Checkpoints().back()), "--run-dir", reference};
  ASSERT_THAT(RunProcess(Environment() + UnderMpirun(2, example + rest)), ExitsWith(0, ""));
  EXPECT_THAT(RunProcess({CONVOY_PROGRAM, "diff", run_dir(), reference}), ExitsWith(0, ""));
}

TEST_F(SnapshotGpuMpiTest, DoesNotCountBeforeTheLateVerdictOnTheNextStep) {
  // The snapshot of step 14 is whole when step 15, which is bad, begins.
  const std::string preload =
      absl::StrCat("LD_PRELOAD=", CONVOY_STAND_IN_CUDART, " ", CONVOY_STAND_IN_NCCL);
  const Command trainer =
      OnStandIn() + Command{preload} + Trainer("gpu=1 pause=13 unsure=1 faults=settle@15 nan=15");
  ASSERT_THAT(RunProcess(Launch("-n 2 --max-restarts 0", trainer)),
              ExitsWith(1, "Device: cuda.*Training diverged in step 15"));
  EXPECT_LT(Checkpoints().back(), 14);
}

}  // namespace
}  // namespace convoy::test
