// What the tests of snapshots in memory share. tests/snapshots/trainer.cc explains the arguments.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/internal/checkpoint_source.h"
#include "nlohmann/json.hpp"
#include "tests/launch/hosts_test.h"

namespace convoy::test {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Matches the step of the snapshot that `pause=STEP` brings about.
inline auto SnapshotAt(int64_t step) { return AnyOf(step, step + 1); }
// On a slow machine, more snapshots may fall due between a pause and a fault that is far from it.
inline auto Within(int64_t first, int64_t last) {
  return AllOf(::testing::Ge(first), ::testing::Le(last));
}

// The numbers that follow `words` at the start of a line.
inline std::vector<int64_t> NumbersAfter(const std::string& words, const std::string& text) {
  std::vector<int64_t> numbers;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::StartsWith(line, words)) continue;
    numbers.push_back(std::stoi(std::string(line.substr(words.size()))));
  }
  return numbers;
}

// The step at which each session has started.
inline std::vector<int64_t> Starts(const ProcessResult& result) {
  return NumbersAfter("starts at", result.out);
}

class SnapshotMpiTest : public SimulatedHostsTest {
 protected:
  ProcessResult Train(const std::string& flags, const std::string& arguments) const {
    return RunProcess(Launch(flags, Trainer(arguments)));
  }

  static bool WaitUntilItHolds(Process& job) {
    return WaitUntil([&] { return absl::StrContains(job.out(), "holds at") || job.HasExited(); }) &&
           !job.HasExited();
  }

  std::vector<int64_t> Checkpoints() const {
    std::vector<int64_t> steps;
    const auto checkpoints = ListCheckpoints(*MakePosixFileSystem(), run_dir());
    for (const auto& [step, path] : checkpoints.value()) steps.push_back(step);
    return steps;
  }

  // Compares the newest checkpoint with the end of a run of one rank, which has no launcher.
  void ExpectTheBitsOf(const std::string& arguments = "") const {
    const std::string reference = folder_ / "reference";
    ASSERT_THAT(RunProcess(Environment() + Trainer(arguments) + Command{"run_dir=" + reference}),
                ExitsWith(0, ""));
    EXPECT_THAT(RunProcess({CONVOY_PROGRAM, "diff", run_dir(), reference}), ExitsWith(0, ""));
  }

  void ExpectEachStepOnceInTheMetrics() const {
    const std::string text = ReadFile(run_dir() + "/metrics.jsonl");
    int64_t step = 0;
    for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      const auto values = nlohmann::json::parse(std::string(line));
      EXPECT_EQ(values["step"], ++step) << text;
      EXPECT_TRUE(values["loss"].is_number()) << line;
    }
    EXPECT_EQ(step, 30);
  }

  // The keepers that this test has started.
  std::vector<pid_t> KeeperProcesses() const {
    std::vector<pid_t> keepers = Processes();
    std::erase_if(keepers, [](pid_t pid) {
      std::ifstream words(absl::StrCat("/proc/", pid, "/cmdline"));
      std::string program;
      std::string command;
      std::getline(words, program, '\0');
      std::getline(words, command, '\0');
      return command != "keeper";
    });
    return keepers;
  }

  // The paths under /proc through which a keeper's files in memory can be reached.
  static std::vector<std::filesystem::path> FilesOf(pid_t keeper) {
    std::vector<std::filesystem::path> files;
    std::error_code gone;
    for (const auto& entry :
         std::filesystem::directory_iterator(absl::StrCat("/proc/", keeper, "/fd"), gone)) {
      if (read_symlink(entry, gone).string().starts_with("/memfd:")) files.push_back(entry);
    }
    return files;
  }

  // Ends an attempt that holds, by killing its ranks.
  void KillRanks(const char* program = CONVOY_TRAINER) const {
    for (const pid_t pid : Processes()) {
      std::error_code gone;
      if (std::filesystem::equivalent(absl::StrCat("/proc/", pid, "/exe"), program, gone)) {
        kill(pid, SIGKILL);
      }
    }
  }
};

}  // namespace convoy::test
