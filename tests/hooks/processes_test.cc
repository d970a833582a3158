// Hooks in real processes, which get killed.
#include <filesystem>
#include <map>
#include <set>
#include <sstream>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/support/process.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::HasSubstr;
using ::testing::Not;

class MpiHooksTest : public ::testing::Test {
 protected:
  ProcessResult Train(int last_step, const std::string& fault = "") const {
    return RunProcess(
        UnderMpirun(2, {CONVOY_HOOKS_PROGRAM, run_.path(), std::to_string(last_step), fault}));
  }

  // [step, loss] from each line of metrics.jsonl.
  json Losses() const {
    json losses;
    std::istringstream lines(ReadFile(run_ / "metrics.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      const json entry = json::parse(line);
      losses.push_back({entry["step"], entry["loss"]});
    }
    return losses;
  }

  // The loss adds up the batches' numbers, without batch 6.
  static json ExpectedLosses(int last_step) {
    json losses;
    double sum = 0;
    for (int step = 1; step <= last_step; ++step) {
      losses.push_back({step, sum += step <= 6 ? step - 1 : step});
    }
    return losses;
  }

  TempDirectory run_;
};

TEST_F(MpiHooksTest, KillsBeforeAndDuringARollbackLoseNeitherTheCountNorTheSkip) {
  EXPECT_NE(Train(9, "kill-in-bad-step").exit_code, 0);
  EXPECT_FALSE(fs::exists(run_ / "rollbacks.txt"));
  EXPECT_NE(Train(9, "kill-in-rollback").exit_code, 0);
  const std::string recorded = "7 the loss is NaN on rank 0 and 1 more\n";
  EXPECT_EQ(ReadFile(run_ / "rollbacks.txt"), recorded);

  const ProcessResult last = Train(9, "kill-in-bad-step");  // Which never comes again.
  EXPECT_EQ(last.exit_code, 0) << last;
  EXPECT_EQ(ReadFile(run_ / "rollbacks.txt"), recorded);
  EXPECT_EQ(Losses(), ExpectedLosses(9));
}

TEST_F(MpiHooksTest, AfterARollbackAndKillsEachStepIsOnceInJsonLinesAndInTensorBoard) {
  EXPECT_NE(Train(15, "kill-in-step-11").exit_code, 0);
  EXPECT_NE(Train(15, "kill-in-final-evaluation").exit_code, 0);
  ASSERT_TRUE(fs::exists(run_ / "checkpoints/step-15"));
  ASSERT_EQ(Train(15).exit_code, 0);
  EXPECT_EQ(CountOccurrences(ReadFile(run_ / "metrics.jsonl"), R"("final/score":7.0})"), 1);
  EXPECT_EQ(Losses(), ExpectedLosses(15));

  if (RunProcess({"env", "python3", "-c", "import tensorboard, PIL"}).exit_code != 0) {
    GTEST_SKIP() << "The rest needs a python3 with tensorboard.";
  }
  const ProcessResult reader =
      RunProcess({"python3", CONVOY_SOURCE_DIR "/tests/hooks/read_events.py", run_.path()});
  ASSERT_EQ(reader.exit_code, 0) << reader;
  json expected = json::parse(R"({
    "zero": [[5, 0], [10, 0], [15, 0]],
    "final": [[15, 7]],
    "spread": [[1, 2], [4, 2]],
    "picture": [[2, 1], [255, 0, 0, 0, 51, 255]],
    "note": ["caf\u00e9 5", "caf\u00e9 10", "caf\u00e9 15"],
    "server_steps": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    "plugins": ["histograms", "images", "scalars", "text"]})");
  expected["loss"] = ExpectedLosses(15);
  EXPECT_EQ(json::parse(reader.out), expected);
}

TEST_F(MpiHooksTest, ATraceHasEveryKindOfWorkOfAllRanksAndAFinishedRunChangesNoOutput) {
  ASSERT_EQ(Train(5).exit_code, 0);
  const json trace = json::parse(ReadFile(run_ / "traces/timeline-3.json"));
  std::map<int, std::set<std::string>> kinds;
  int ops = 0;
  for (const json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    kinds[event["pid"]].insert(event["cat"].get<std::string>());
    ops += event["name"] == "loss" ? 1 : 0;
  }
  const std::set<std::string> all = {"checkpoint", "collective", "hook", "input", "op"};
  EXPECT_EQ(kinds, (std::map<int, std::set<std::string>>{{1, all}, {2, all}}));
  EXPECT_EQ(ops, 4);

  const auto outputs = [&] {
    std::map<std::string, int64_t> written;
    for (const auto& file : fs::recursive_directory_iterator(run_.path())) {
      written[file.path()] = file.last_write_time().time_since_epoch().count();
    }
    std::erase_if(written, [](auto& file) { return fs::path(file.first).stem() == "status"; });
    return written;
  };
  const auto before = outputs();
  ASSERT_EQ(Train(5).exit_code, 0);
  EXPECT_EQ(outputs(), before);
}

TEST_F(MpiHooksTest, AnEvaluationThatOutlastsTheHangTimeoutIsNoHang) {
  const ProcessResult result = Train(3, "slow-evaluation");
  EXPECT_EQ(result.exit_code, 0) << result;
  EXPECT_THAT(result.err, Not(HasSubstr("error")));
}

#ifdef CONVOY_HOOKS_TOUR
TEST_F(MpiHooksTest, TheTourFitsItsLineWhileAnotherProcessFollowsIt) {
  Process follower({CONVOY_HOOKS_TOUR, run_.path(), "--follow"});
  const std::string last_evaluation = "step 1000: eval/loss = 0.020";
  for (const ProcessResult& result :
       {RunProcess(UnderMpirun(2, {CONVOY_HOOKS_TOUR, run_.path()})), follower.Wait()}) {
    EXPECT_EQ(result.exit_code, 0) << result;
    EXPECT_THAT(result.err, HasSubstr(last_evaluation));
  }
}
#endif

std::string WithoutSpaces(std::string text) {
  std::erase_if(text, absl::ascii_isspace);
  return text;
}

TEST(HooksManualTest, AllItsCodeIsInTheExamples) {
  const fs::path root = CONVOY_SOURCE_DIR;
  std::string examples;
  for (const auto& file : fs::directory_iterator(root / "examples/hooks")) {
    examples += WithoutSpaces(ReadFile(file));
  }
  int blocks = 0;
  for (const char* page : {"docs/hooks.md", "docs/metrics.md", "docs/guards.md"}) {
    const std::vector<std::string> parts = absl::StrSplit(ReadFile(root / page), "```");
    for (const std::string& part : parts) {
      if (!part.starts_with("cpp\n")) continue;
      ++blocks;
      EXPECT_TRUE(examples.find(WithoutSpaces(part.substr(4))) != std::string::npos) << part;
    }
  }
  EXPECT_GT(blocks, 0);
}

}  // namespace
}  // namespace convoy::test
