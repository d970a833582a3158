// The Saver and other processes: ranks under mpirun that are killed while they save, and Python.
#include <csignal>
#include <random>
#include <thread>

#include "checkpoint/internal/checkpoint_source.h"
#include "tests/session_manager/saver_test.h"
#include "tests/support/process.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::ElementsAre;

int64_t NewestStep(const std::filesystem::path& run_dir) {
  const auto checkpoints = ListCheckpoints(*MakePosixFileSystem(), run_dir);
  return checkpoints.ok() && !checkpoints->empty() ? checkpoints->rbegin()->first : 0;
}

TEST_P(SaverTest, AnMpiJobKilledInsideSavesResumesFromItsNewestWholeCheckpoint) {
  const auto command = [&](int64_t last_step) {
    return UnderMpirun(2, {CONVOY_SAVER_PROGRAM, options_.run_dir, absl::StrCat(last_step),
                           shared() ? "shared" : "hidden", "600000"});
  };
  std::mt19937 random(shared() ? 1 : 2);
  int64_t newest = 0;
  for (int round = 0; round < 4; ++round) {
    Process job(command(1'000'000));
    ASSERT_TRUE(
        WaitUntil([&] { return job.HasExited() || NewestStep(options_.run_dir) > newest; }));
    // The program does little but save, so that any moment is inside a save.
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    std::vector<pid_t> ranks = job.Children();
    ASSERT_EQ(ranks.size(), 2) << job.err();
    if (round < 2) ranks = {ranks[round]};
    for (const pid_t rank : ranks) kill(rank, SIGKILL);
    const ProcessResult result = job.Wait();
    EXPECT_NE(result.exit_code, 0);
    EXPECT_EQ(result.out, absl::StrCat("from ", newest, "\n")) << result;
    newest = NewestStep(options_.run_dir);
  }
  const ProcessResult last = RunProcess(command(newest + 1));
  EXPECT_EQ(last.exit_code, 0) << last;
  EXPECT_EQ(last.out, absl::StrCat("from ", newest, "\n"));
  EXPECT_THAT(Folders(), ::testing::UnorderedElementsAre(absl::StrCat("step-", newest),
                                                         absl::StrCat("step-", newest + 1)));
  EXPECT_THAT(List(options_.run_dir), ElementsAre("checkpoints", "status.json", "status.lock"));
}

TEST_P(SaverTest, PythonOpensTheFilesAsTheyAre) {
  if (RunProcess({"env", "python3", "-c", "import safetensors.numpy"}).exit_code != 0) {
    GTEST_SKIP() << "Needs python3 with safetensors and numpy.";
  }
  SaveSteps(2, {3});
  const char* script = R"(
import pathlib, sys, safetensors.numpy
tensors = {}
for path in pathlib.Path(sys.argv[1]).glob("*.safetensors"):
    tensors |= safetensors.numpy.load_file(path)
for name, tensor in sorted(tensors.items()):
    print(name, tensor.dtype, tensor.shape, tensor.flat[-1])
)";
  const ProcessResult result = RunProcess({"env", "python3", "-c", script, Checkpoint(3)});
  EXPECT_EQ(result.out, R"(model/layer0 float32 (20000,) 20002.0
model/layer1 float32 (20000,) 20003.0
model/layer2 float32 (20000,) 20004.0
model/layer3 float32 (20000,) 20005.0
model/moments[0:45] float64 (45,) 3044.0
model/moments[45:91] float64 (46,) 3090.0
model/step int64 () 3
rank-0/model/replay uint8 (3,) 3
rank-1/model/replay uint8 (4,) 4
)") << result;
}

}  // namespace
}  // namespace convoy::test
