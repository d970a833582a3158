#include <csignal>
#include <filesystem>
#include <string>

#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "tests/support/process.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::Gt;
using ::testing::Le;
using ::testing::MatchesRegex;

constexpr const char* kLearned = "Test accuracy (0\\.9[5-9][0-9]*|1)\n";

TEST(StarterTest, AtMostFifteenLinesDifferFromThePlainProgram) {
  const fs::path sources = CONVOY_STARTER_SOURCES;
  const ProcessResult diff =
      RunProcess({"env", "diff", sources / "plain.cc", sources / "starter.cc"});
  EXPECT_THAT(CountOccurrences(diff.out, "\n>"), AllOf(Gt(0), Le(15))) << diff;
  EXPECT_THAT(CountOccurrences(diff.out, "\n<"), AllOf(Gt(0), Le(15))) << diff;
}

TEST(StarterTest, ThePlainProgramLearns) {
  EXPECT_THAT(RunProcess({"env", "OMP_NUM_THREADS=1", CONVOY_PLAIN}).out, MatchesRegex(kLearned));
}

TEST(StarterMpiTest, OnTwoRanksItIsPreemptedAndResumesToTheBitsOfAnUnbrokenRun) {
  const TempDirectory folder;
  const Command starter = {"env", "OMP_NUM_THREADS=1", CONVOY_STARTER};
  const Command in_folder = Command{"env", "-C", folder.path()} + UnderMpirun(2, starter);
  const fs::path run_dir = folder / "runs/starter";

  Process first(in_folder);
  ASSERT_TRUE(WaitUntil([&] {
    const fs::path metrics = run_dir / "metrics.jsonl";
    return first.HasExited() ||
           (fs::exists(metrics) && absl::StrContains(ReadFile(metrics), "loss"));
  }));
  ASSERT_FALSE(first.HasExited()) << first.err();
  kill(first.Children().at(0), SIGTERM);
  const ProcessResult preempted = first.Wait();
  ASSERT_EQ(preempted.exit_code, 75) << preempted;

  const ProcessResult resumed = RunProcess(in_folder);
  ASSERT_EQ(resumed.exit_code, 0) << resumed;
  EXPECT_THAT(resumed.err, ContainsRegex("Resuming from runs/starter/checkpoints/step-[1-9]"));
  EXPECT_THAT(resumed.out, MatchesRegex(kLearned));

  // The directory that a launcher gives goes before the program's own.
  const fs::path other = folder / "unbroken";
  const ProcessResult unbroken = RunProcess(
      Command{"env", "-C", folder.path(), "CONVOY_RUN_DIR=unbroken"} + UnderMpirun(2, starter));
  ASSERT_EQ(unbroken.exit_code, 0) << unbroken;
  const ProcessResult diff = RunProcess({CONVOY_COMMAND, "diff", run_dir, other});
  EXPECT_EQ(diff.exit_code, 0) << diff;
}

}  // namespace
}  // namespace convoy::test
