// `convoy checkpoints`, `convoy rollback` and `convoy fork`, on runs that real jobs have made.
#include <numeric>

#include "convoy/hooks/sinks.h"
#include "nlohmann/json.hpp"
#include "tests/launch/operating_test.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

class HistoryTest : public OperatingTest {
 protected:
  // Trains to step 30, with a checkpoint every 10 steps and a loss in each.
  void Train(const std::string& directory = "") const {
    ASSERT_THAT(RunProcess(Alone("step_ms=0 summary_every=1", directory)), ExitsWith(0, ""));
  }

  std::string fork_dir() const { return folder_ / "forks/new"; }
  ProcessResult Fork(const std::string& flags = "") const {
    return RunProcess(On("fork") + Command{fork_dir()} + Words(flags));
  }

  static std::vector<int64_t> StepsIn(const fs::path& metrics) {
    std::vector<int64_t> steps;
    const std::string text = ReadFile(metrics);
    for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      steps.push_back(nlohmann::json::parse(line).at("step"));
    }
    return steps;
  }
  static std::vector<int64_t> OneTo(int64_t last) {
    std::vector<int64_t> steps(last);
    std::iota(steps.begin(), steps.end(), 1);
    return steps;
  }
  static void ExpectEachStepOnce(const fs::path& run, int64_t last) {
    EXPECT_EQ(StepsIn(run / "metrics.jsonl"), OneTo(last));
    EXPECT_EQ(TensorBoardSink(run)->LastUpTo(1000).value().step, last);
  }

  void Damage(int64_t step) const {
    const fs::path file = InRun(absl::StrCat("checkpoints/step-", step, "/rank-0.safetensors"));
    std::string bytes = ReadFile(file);
    bytes.back() ^= 1;
    WriteFile(file, bytes);
  }
};

TEST_F(HistoryTest, ARollbackKeepsWhatItUndoesAndTheRunGoesOnExactly) {
  Train();
  const auto last_checkpoint = FilesUnder(InRun("checkpoints/step-30"));
  const std::string metrics = ReadFile(InRun("metrics.jsonl"));
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(Operate("rollback", "--step 10"), Prints("goes on from step 10"));
  }
  EXPECT_TRUE(FilesUnder(InRun("checkpoints/rolled-back-step-30")) == last_checkpoint);
  EXPECT_EQ(ReadFile(InRun("rolled-back-metrics-1.jsonl")), metrics);
  EXPECT_FALSE(fs::exists(InRun("rolled-back-metrics-2.jsonl")));
  ExpectEachStepOnce(run_dir(), 10);
  EXPECT_THAT(Operate("status"),
              Prints("preempted.*Step +10\nCheckpoint +step 10\n.*Lost +20 steps"));

  EXPECT_THAT(RunProcess(Alone("summary_every=1")), Prints("starts at step 10"));
  ExpectEachStepOnce(run_dir(), 30);
  ExpectTheBitsOfAnUndisturbedRun();
  EXPECT_EQ(Status().lost_steps, 20);

  EXPECT_THAT(Operate("rollback", "--step 20"), Prints("Set 1 checkpoint aside"));
  EXPECT_TRUE(FilesUnder(InRun("checkpoints/rolled-back-step-30")) == last_checkpoint);
  EXPECT_EQ(ReadFile(InRun("rolled-back-metrics-1.jsonl")), metrics);
  EXPECT_THAT(Operate("checkpoints"), Prints("\n30 .*set aside as rolled-back-step-30\\.2\n"));
}

TEST_F(HistoryTest, ARollbackThatCannotBeRightChangesNothing) {
  Train();
  Damage(10);
  const auto before = FilesUnder(run_dir());
  EXPECT_THAT(Operate("rollback"), ExitsWith(2, "--step N or --best"));
  EXPECT_THAT(Operate("rollback", "--step 15"), ExitsWith(2, "has the steps 0, 10, 20, 30"));
  EXPECT_THAT(Operate("rollback", "--step 10"), ExitsWith(2, "Nothing is changed.*rank-0"));
  EXPECT_THAT(Operate("rollback", "--best"), ExitsWith(2, "none of its checkpoints has a metric"));
  EXPECT_TRUE(FilesUnder(run_dir()) == before);
}

TEST_F(HistoryTest, ARunningJobCanBeForkedButNotRolledBack) {
  Process job(Alone("steps=1000000 save_every=2 summary_every=1"));
  ASSERT_TRUE(WaitForStep(20));
  EXPECT_THAT(Operate("rollback", "--step 0"), ExitsWith(2, "A job is running"));
  ASSERT_THAT(Fork(), Prints("goes on from step"));
  const int64_t step = ReadRunStatus(fork_dir()).value().step;
  EXPECT_EQ(StepsIn(fork_dir() + "/metrics.jsonl"), OneTo(step));
  EXPECT_THAT(RunProcess(Convoy("verify") + Command{fork_dir()}),
              Prints(absl::StrCat("step-", step)));
  EXPECT_THAT(Operate("stop"), Prints("has stopped"));
  EXPECT_THAT(job.Wait(), ExitsWith(75, ""));
}

TEST_F(HistoryTest, ARollbackThatIsKilledLeavesAWholeRunAndFinishesWhenRepeated) {
  Train();
  // These keep the command busy for long enough to be killed in its middle.
  for (int step = 31; step <= 300; ++step) {
    fs::create_directory(InRun(absl::StrCat("checkpoints/step-", step)));
  }
  Process rollback(On("rollback", "--step 10"));
  ASSERT_TRUE(WaitUntil([&] { return !HasCheckpoint(300); }));
  kill(rollback.pid(), SIGKILL);
  rollback.Wait();
  EXPECT_EQ(Status().state, State::kPreempted);
  if (HasCheckpoint(20)) {
    EXPECT_THAT(RunProcess(Alone("summary_every=1")),
                ExitsWith(2, "cut short.*convoy rollback .*/run --step 10`"));
    ExpectEachStepOnce(run_dir(), 30);
  }

  EXPECT_THAT(Operate("rollback", "--step 10"), Prints("goes on from step 10"));
  EXPECT_EQ(StepsIn(InRun("rolled-back-metrics-1.jsonl")), OneTo(30));
  EXPECT_EQ(Status().lost_steps, 20);
  EXPECT_THAT(RunProcess(Alone("summary_every=1")), Prints("starts at step 10"));
  ExpectEachStepOnce(run_dir(), 30);
}

TEST_F(HistoryTest, ARollbackToTheNewestStepCallsOffOneThatWasKilled) {
  Train();
  WriteFile(InRun("checkpoints/unfinished-rollback"), "10\n");
  EXPECT_THAT(RunProcess(Alone("steps=40")), ExitsWith(2, "cut short.* --step 10`"));
  EXPECT_THAT(Operate("rollback", "--step 30"), Prints("goes on from step 30"));
  EXPECT_THAT(RunProcess(Alone("steps=40")), Prints("starts at step 30"));
}

TEST_F(HistoryTest, ARollbackLeavesAloneAFileOfMetricsThatNoSinkWrote) {
  Train();
  WriteFile(InRun("metrics.jsonl"), "my own\n");
  EXPECT_THAT(Operate("rollback", "--step 10"), ExitsWith(0, "stay as they are"));
  EXPECT_EQ(ReadFile(InRun("metrics.jsonl")), "my own\n");
}

TEST_F(HistoryTest, AForkResumesExactlyAndSharesNothingWithItsParent) {
  Train();
  const auto parent = FilesUnder(run_dir());
  ASSERT_THAT(Fork("--step 10"), Prints("goes on from step 10"));
  ExpectEachStepOnce(fork_dir(), 10);
  for (const auto& entry : fs::recursive_directory_iterator(fork_dir())) {
    EXPECT_TRUE(!entry.is_symlink() && (entry.is_directory() || entry.hard_link_count() == 1))
        << entry;
  }
  EXPECT_THAT(RunProcess(Alone("summary_every=1", fork_dir())), Prints("starts at step 10"));
  ExpectEachStepOnce(fork_dir(), 30);
  EXPECT_THAT(RunProcess(Convoy("diff") + Command{run_dir(), fork_dir()}), ExitsWith(0, ""));
  EXPECT_THAT(RunProcess(Convoy("status") + Command{fork_dir()}),
              Prints("finished.*Forked +from step 10 of .*/run\n"));
  EXPECT_TRUE(FilesUnder(run_dir()) == parent);
}

TEST_F(HistoryTest, AForkTakesNoDamagedCheckpointAndReplacesNoFile) {
  Train();
  Damage(30);
  EXPECT_THAT(Fork("--step 30"), ExitsWith(2, "rank-0.safetensors"));
  EXPECT_TRUE(fs::is_empty(folder_ / "forks"));

  // What a killed fork has left is cleared, and an empty directory keeps its permissions.
  fs::create_directories(folder_ / "forks/.new.fork/checkpoints/step-99");
  fs::create_directory(fork_dir());
  fs::permissions(fork_dir(), fs::perms::owner_all);
  EXPECT_THAT(Fork(), ExitsWith(0, "Passing over step 30"));
  EXPECT_THAT(RunProcess(Convoy("status") + Command{fork_dir()}), Prints("Checkpoint +step 20\n"));
  EXPECT_EQ(fs::status(fork_dir()).permissions(), fs::perms::owner_all);
  EXPECT_FALSE(fs::exists(folder_ / "forks/.new.fork"));

  const auto before = FilesUnder(fork_dir());
  EXPECT_THAT(Fork("--step 10"), ExitsWith(2, "not an empty directory"));
  EXPECT_TRUE(FilesUnder(fork_dir()) == before);
}

TEST_F(HistoryTest, TheListNamesEachCheckpointAndWhatIsWrongWithIt) {
  Train();
  fs::resize_file(InRun("checkpoints/step-20/rank-0.safetensors"), 1);
  EXPECT_THAT(
      Operate("checkpoints"),
      Prints("^Step +Saved +Size +Ranks +Note\n0 .*\n10 [^\n]* KiB +1\n20 [^\n]*is damaged"));
  const auto listed = nlohmann::json::parse(Operate("checkpoints", "--json").out).at("checkpoints");
  ASSERT_EQ(listed.size(), 4U);
  EXPECT_THAT(listed[2].at("error").get<std::string>(), HasSubstr("is damaged"));
  EXPECT_EQ(listed[3].at("step"), 30);
  EXPECT_EQ(listed[3].at("bytes"), fs::file_size(InRun("checkpoints/step-30/rank-0.safetensors")));
}

TEST_F(HistoryTest, TheCommandsOpenARunOfTheFirstRelease) {
  fs::copy(CONVOY_FIXTURES "/run-v1", run_dir(), fs::copy_options::recursive);
  EXPECT_THAT(Operate("status", "--watch"), Prints("finished.*loss 4 at step 4"));
  EXPECT_THAT(Operate("checkpoints"), Prints("\n0 .*\n1 .*\n4 "));
  EXPECT_THAT(Fork("--step 1"), Prints("step 1"));
  EXPECT_THAT(Operate("rollback", "--step 1"), Prints("step 1"));
  for (const std::string& run : {run_dir(), fork_dir()}) {
    ExpectEachStepOnce(run, 1);
    EXPECT_EQ(ReadFile(run + "/rollbacks.txt"), ReadFile(CONVOY_FIXTURES "/run-v1/rollbacks.txt"));
    EXPECT_THAT(
        RunProcess(Convoy("diff") + Command{run, CONVOY_FIXTURES "/run-v1/checkpoints/step-1"}),
        ExitsWith(0, ""));
  }
}

TEST_F(HistoryTest, TheyFindTheBestCheckpoint) {
  fs::copy(CONVOY_FIXTURES "/best-run-v1", run_dir(), fs::copy_options::recursive);
  const std::string exported = RunProcess(On("export", "--best") + Command{folder_ / "best"}).out;
  const int step = std::stoi(exported.substr(exported.find("step ") + 5));
  const std::string best_row = absl::StrCat("\n", step, " [^\n]* best\n");
  EXPECT_THAT(Operate("checkpoints"), Prints(best_row));
  EXPECT_THAT(Operate("checkpoints"), Not(Prints(best_row + "$")));
  EXPECT_THAT(Fork("--best"), Prints(absl::StrCat("from step ", step, " ")));
  EXPECT_THAT(Operate("rollback", "--best"), Prints(absl::StrCat("from step ", step, "\\.")));
}

}  // namespace
}  // namespace convoy::test
