// convoy-train as its users run it, on the model and the data of python/tests/small_model.py.
#include <csignal>
#include <fstream>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "convoy/checkpoint/tensor_source.h"
#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/support/process.h"
#include "tests/support/token_files.h"
#include "tests/support/wait.h"
#include "tests/train/sample_files.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

#ifndef CONVOY_SMALL_MODEL

TEST(TrainProgramTest, WithAnOldLibtorchItSaysWhatItNeeds) {
  const ProcessResult result = RunProcess({"env", "ASAN_OPTIONS=detect_leaks=0", CONVOY_TRAIN,
                                           "model.pt2", "--data", "train.safetensors"});
  EXPECT_EQ(result.exit_code, 2) << result;
  EXPECT_THAT(result.err, ::testing::HasSubstr("needs libtorch 2.10 or later"));
}

#else

json LastJsonOf(const Command& command) {
  const ProcessResult result = RunProcess(command);
  EXPECT_EQ(result.exit_code, 0) << result;
  return json::parse(result.out.substr(result.out.rfind('\n', result.out.size() - 2) + 1));
}

// Returns the ranks among the descendants of a launcher.
std::vector<pid_t> RanksUnder(pid_t pid) {
  std::string name;
  std::ifstream(absl::StrCat("/proc/", pid, "/comm")) >> name;
  if (name == "convoy-train") return {pid};
  std::vector<pid_t> ranks;
  std::ifstream children(absl::StrCat("/proc/", pid, "/task/", pid, "/children"));
  for (pid_t child = 0; children >> child;) {
    const std::vector<pid_t> more = RanksUnder(child);
    ranks.insert(ranks.end(), more.begin(), more.end());
  }
  return ranks;
}

class MpiTrainProgramTest : public ::testing::Test {
 protected:
  Command Program(const std::string& flags) const {
    Command command = {CONVOY_TRAIN, small_ / model_, "--data", data_};
    const std::string all = "--json --threads 1 --batch 7 " + flags;
    for (const auto word : absl::StrSplit(all, ' ', absl::SkipEmpty())) command.emplace_back(word);
    return command;
  }

  Command On(int ranks, const std::string& flags, const std::string& run = "run") const {
    const Command command = Program(flags) + Command{"--run-dir", here_ / run};
    return ranks == 1 ? command : UnderMpirun(ranks, command);
  }

  std::string HeldOut() const { return " --eval-data " + (small_ / "eval.safetensors").string(); }

  void ExpectRefused(int ranks, const std::string& flags, const std::string& why) const {
    const ProcessResult result = RunProcess(On(ranks, flags, "refused"));
    EXPECT_EQ(result.exit_code, 2) << result;
    EXPECT_EQ(CountOccurrences(result.err, why), 1) << result;
    EXPECT_FALSE(fs::exists(here_ / "refused/checkpoints/step-1"));
  }

  // By step.
  std::map<int64_t, double> Metric(const std::string& name, const std::string& run = "run") const {
    std::map<int64_t, double> values;
    const std::string lines = ReadFile(here_ / run / "metrics.jsonl");
    for (const auto line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
      const json step = json::parse(line);
      if (step.contains(name)) values[step["step"]] = step[name];
    }
    return values;
  }

  static std::vector<float> Floats(const fs::path& path, const std::string& name) {
    const auto source = OpenTensorSource(path).value();
    std::vector<float> values(source->contents().tensors.at(name).elements());
    EXPECT_TRUE(source->Read(name, std::as_writable_bytes(std::span(values))).ok());
    return values;
  }

  const fs::path small_ = CONVOY_SMALL_MODEL;
  std::string model_ = "model.pt2";
  fs::path data_ = small_ / "train.safetensors";
  TempDirectory here_;
};

TEST_F(MpiTrainProgramTest, ItLearnsKeepsTheBestStepAndReportsAFinishedRunAgain) {
  const std::string flags =
      "--steps 60 --lr 0.05 --eval-every 10 --save-every 0 --keep-last 1 "
      "--keep-best 1 --higher-is-better" +
      HeldOut();
  const json report = LastJsonOf(On(2, flags));
  EXPECT_EQ(report["step"], 60);
  EXPECT_EQ(report["ranks"], 2);
  EXPECT_GT(report["peak_bytes"], 10 << 20);
  const std::map<int64_t, double> losses = Metric("eval/loss");
  EXPECT_LT(losses.at(60), losses.at(10) - 0.5);
  EXPECT_NEAR(report["loss"], losses.at(60), 1e-4);
  EXPECT_EQ(Metric("eval/spread").size(), 6U);
  // With --higher-is-better, the "best" loss is the first.
  EXPECT_TRUE(fs::exists(here_ / "run/checkpoints/step-10"));
  EXPECT_FALSE(fs::exists(here_ / "run/checkpoints/step-20"));

  const json again = LastJsonOf(On(1, flags));
  EXPECT_EQ(again["resumed_from"], 60);
  EXPECT_NEAR(again["loss"], report["loss"], 1e-4);  // In other batches, with uneven tokens.
}

TEST_F(MpiTrainProgramTest, TheClosingEvaluationCanBeTheBestAndLeavesAnExtendedRunExact) {
  const std::string flags = "--lr 0.05 --eval-every 15 --keep-best 1" + HeldOut();
  LastJsonOf(On(1, flags + " --steps 20"));
  const ProcessResult best =
      RunProcess({CONVOY_COMMAND, "export", here_ / "run", here_ / "best", "--best"});
  EXPECT_THAT(best.out, ::testing::HasSubstr("The best checkpoint is step 20")) << best;

  LastJsonOf(On(1, flags + " --steps 25"));
  LastJsonOf(On(1, flags + " --steps 25", "straight"));
  const ProcessResult diff =
      RunProcess({CONVOY_COMMAND, "diff", here_ / "run", here_ / "straight"});
  EXPECT_EQ(diff.exit_code, 0) << diff;
}

TEST_F(MpiTrainProgramTest, AModelWithLimitsOnItsRowsTrainsOrIsRefusedAtOnce) {
  // The ranks get 4 and 3 rows, and evaluate one at a time.
  model_ = "picky.pt2";
  const std::string flags = "--steps 2 --accumulate 2 --keep-best 1 --best-metric spread";
  const json picky = LastJsonOf(On(2, flags + HeldOut()));
  ExpectRefused(1, "--batch 33", "at most 32 at once. Give --accumulate 2");
  model_ = "model.pt2";
  EXPECT_NEAR(LastJsonOf(On(1, flags + HeldOut()))["loss"], picky["loss"], 1e-4);
}

TEST_F(MpiTrainProgramTest, AStepOfSgdFollowsEagerPyTorchAndDecaysOnlyItsGroup) {
  LastJsonOf(On(1, "--steps 0", "start"));
  const auto expect_decays = [&](const std::string& run, const std::string& flags,
                                 const std::map<std::string, float>& decays) {
    const std::string sgd =
        "--steps 1 --batch 5 --no-shuffle --optimizer sgd --lr 0.5 --weight-decay 0.25 --clip 0 ";
    LastJsonOf(On(1, sgd + flags, run));
    for (const auto& [name, decay] : decays) {
      std::vector<float> expected = Floats(here_ / "start", "model/" + name);
      const std::vector<float> gradient = Floats(small_ / "expected.safetensors", "5/" + name);
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] -= 0.5F * (gradient[i] + (decay * expected[i]));
      }
      EXPECT_THAT(Floats(here_ / run, "model/" + name),
                  ::testing::Pointwise(::testing::FloatNear(1e-5F), expected))
          << run << ": " << name;
    }
  };
  expect_decays("matrices", "", {{"embedding.weight", 0.25F}, {"norm.weight", 0.0F}});
  // The embedding is tied to the head's weight.
  expect_decays("others", "--decay-all --no-decay head.w*",
                {{"embedding.weight", 0.0F}, {"norm.weight", 0.25F}});
}

TEST_F(MpiTrainProgramTest, RanksAndMicroBatchesWithUnevenTokensChangeOnlyTheRounding) {
  // All rows have the same tokens, so that batch norm is the same in any part of a batch. They
  // begin with the token that turns dropout off, and have from 0 to 6 labels.
  std::vector<int64_t> ids;
  std::vector<int64_t> labels;
  for (int64_t row = 0; row < 14; ++row) {
    for (int64_t i = 0; i < 6; ++i) {
      ids.push_back(i);
      labels.push_back(i < row % 7 ? (row + i) % 16 : -100);
    }
  }
  WriteSamples(here_ / "uneven", {{"ids", {14, 6}, ids}, {"labels", {14, 6}, labels}});
  const std::string flags = "--steps 8 --optimizer sgd --lr 0.1 --clip 1000 --log-every 1 --data " +
                            (here_ / "uneven").string();
  LastJsonOf(On(1, flags, "whole"));
  LastJsonOf(On(2, flags + " --accumulate 4", "parts"));
  for (const char* name : {"loss", "gradient_norm"}) {
    const std::map<int64_t, double> whole = Metric(name, "whole");
    const std::map<int64_t, double> parts = Metric(name, "parts");
    ASSERT_EQ(whole.size(), 8U);
    for (const auto& [step, value] : whole)
      EXPECT_NEAR(parts.at(step), value, 1e-4) << name << step;
  }

  // One rank has no row.
  EXPECT_NEAR(LastJsonOf(On(2, flags + " --batch 1 --seed 3", "idle") +
                         Command{"--eval-data", here_ / "uneven"})["loss"],
              LastJsonOf(On(1, flags + " --batch 1 --seed 3", "busy") +
                         Command{"--eval-data", here_ / "uneven"})["loss"],
              1e-4);
}

TEST_F(MpiTrainProgramTest, AfterAKillItEndsWithTheBitsOfAnUndisturbedRun) {
  const std::string flags = "--accumulate 2 --schedule cosine --warmup-steps 5 --decay-steps 400 ";
  const Command launcher = {CONVOY_COMMAND, "run", "-n", "2", "--run-dir", here_ / "run", "--"};
  const auto status = [&] {
    return LastJsonOf({CONVOY_COMMAND, "status", here_ / "run", "--json"});
  };
  {
    // The run has no end, so that the kill cannot come too late. A signal stops it.
    Process job(launcher + Program(flags + "--steps 1000000000 --save-every 15 --keep-last 0"));
    ASSERT_TRUE(WaitUntil([&] { return fs::exists(here_ / "run/checkpoints/step-15"); }));
    const std::vector<pid_t> ranks = RanksUnder(job.pid());
    ASSERT_EQ(ranks.size(), 2U);
    kill(ranks.back(), SIGKILL);
    ASSERT_TRUE(WaitUntil([&] { return job.err().find("Resuming from") != std::string::npos; }));
    kill(job.pid(), SIGTERM);
    const ProcessResult stopped = job.Wait();
    ASSERT_EQ(stopped.exit_code, 75) << stopped;
  }
  EXPECT_EQ(status()["attempts"], 2);
  const int64_t saved = status()["checkpoint_step"];
  const std::string rest = absl::StrCat(flags, "--steps ", saved + 20);
  EXPECT_EQ(LastJsonOf(On(2, rest))["resumed_from"], saved);
  LastJsonOf(On(2, rest, "straight"));
  const ProcessResult diff =
      RunProcess({CONVOY_COMMAND, "diff", here_ / "run", here_ / "straight"});
  EXPECT_EQ(diff.exit_code, 0) << diff;
}

TEST_F(MpiTrainProgramTest, WithPartsTheRanksChangeNoBit) {
  const std::string flags = "--parts 3 --eval-every 2 --keep-best 1" + HeldOut();
  LastJsonOf(On(2, flags + " --steps 4"));
  const json changed = LastJsonOf(On(1, flags + " --steps 8 --no-shard"));
  EXPECT_EQ(LastJsonOf(On(3, flags + " --steps 8", "straight"))["loss"], changed["loss"]);
  const ProcessResult diff =
      RunProcess({CONVOY_COMMAND, "diff", here_ / "run", here_ / "straight"});
  EXPECT_EQ(diff.exit_code, 0) << diff;
}

TEST_F(MpiTrainProgramTest, ItPassesTheAudit) {
  const ProcessResult result =
      RunProcess(Command{CONVOY_COMMAND, "audit", "-n", "2", "--"} +
                 Program("--steps 24 --schedule linear --eval-every 5 --keep-best 2" + HeldOut()));
  EXPECT_EQ(result.exit_code, 0) << result;
}

TEST_F(MpiTrainProgramTest, AWarmStartTakesTheWeightsOfAnotherRun) {
  LastJsonOf(On(1, "--steps 10", "first"));
  LastJsonOf(On(2, "--steps 0 --warm-start-skip norm. --warm-start-skip head.weight --warm-start " +
                       (here_ / "first").string()));
  // The head's weight is skipped, but is the same tensor as this one.
  EXPECT_EQ(Floats(here_ / "run", "model/embedding.weight"),
            Floats(here_ / "first", "model/embedding.weight"));
  EXPECT_EQ(Floats(here_ / "run", "model/head.bias"), Floats(here_ / "first", "model/head.bias"));
  EXPECT_THAT(Floats(here_ / "run", "model/norm.weight"), ::testing::Each(1.0F));
}

TEST_F(MpiTrainProgramTest, ATokenFileTrainsAsTheRowsOfItsWindowsAndTheirNextTokensDo) {
  const std::vector<int64_t> tokens = CyclingTokens((6 * 23) + 1, 2, 13);
  WriteSamples(data_ = here_ / "rows",
               {{"ids", {23, 6}, std::vector(tokens.begin(), tokens.end() - 1)},
                {"labels", {23, 6}, std::vector(tokens.begin() + 1, tokens.end())}});
  const auto flags = [&](int steps) {
    return absl::StrCat("--parts 2 --lr 0.05 --steps ", steps, " --eval-data ", data_.string());
  };
  const json expected = LastJsonOf(On(1, flags(9), "of-rows"));
  WriteTokens(data_ = here_ / "tokens.bin", tokens);
  LastJsonOf(On(2, flags(4)));
  const json report = LastJsonOf(On(1, flags(9)));
  EXPECT_EQ(report["resumed_from"], 4);
  EXPECT_EQ(report["loss"], expected["loss"]);
  EXPECT_EQ(Floats(here_ / "run", "model/head.bias"), Floats(here_ / "of-rows", "model/head.bias"));

  WriteTokens(data_, CyclingTokens(200, 2, 15));
  ExpectRefused(2, "", "has the token 16 at offset 28");
}

TEST_F(MpiTrainProgramTest, BadInputIsRefusedOnceAndBeforeTheFirstStep) {
  std::vector<int64_t> ids(120);
  ids.back() = 16;
  WriteSamples(here_ / "bad",
               {{"ids", {20, 6}, ids}, {"labels", {20, 6}, std::vector<int64_t>(120)}});
  ExpectRefused(2, "--no-shuffle --save-every 1 --data " + (here_ / "bad").string(),
                "has the value 16 in row 19");
  ExpectRefused(1, "--batch 65", "has 64 rows, which do not fill a batch of 65");
  ExpectRefused(1, "--no-decay bias", "matches no parameter");
  ExpectRefused(1, "--keep-best 1 --best-metric f1" + HeldOut(), "Choose from: loss, spread");
}

#endif

}  // namespace
}  // namespace convoy::test
