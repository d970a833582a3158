// Compares what each loop in loops/ ends with in plain libtorch, on two ranks, and after a kill.
#include <cstring>
#include <filesystem>
#include <regex>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace convoy::test {
namespace {

std::vector<double> NumbersIn(const std::filesystem::path& path) {
  const std::string bytes = ReadFile(path);
  std::vector<double> numbers(bytes.size() / sizeof(double));
  std::memcpy(numbers.data(), bytes.data(), bytes.size());
  return numbers;
}

TEST(MpiLoopsTest, TwoRanksMatchPlainLibtorchAndResumeExactlyAfterAKill) {
  const TempDirectory folder;
  const ProcessResult plain = RunProcess({CONVOY_LOOPS, "plain", folder.path()});
  ASSERT_EQ(plain.exit_code, 0) << plain;
  for (const std::string mode : {"straight", "killed", "resumed"}) {
    const ProcessResult result = RunProcess(UnderMpirun(2, {CONVOY_LOOPS, mode, folder.path()}));
    ASSERT_EQ(result.exit_code != 0, mode == "killed") << mode << result;
  }

  int compared_with_plain = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder / "straight")) {
    const std::string name = file.path().filename();
    const std::string loop = name.substr(0, name.find('.'));
    SCOPED_TRACE(name);
    const std::vector<double> straight = NumbersIn(file.path());
    EXPECT_NE(straight, NumbersIn(folder / "initial" / loop));
    EXPECT_EQ(NumbersIn(folder / "resumed" / name), straight);
    if (!exists(folder / "plain" / loop)) continue;
    ++compared_with_plain;
    const double rounding = loop == "ClippedWeights" ? 1e-6 : 1e-12;  // That one has floats.
    EXPECT_THAT(straight, ::testing::Pointwise(::testing::DoubleNear(rounding),
                                               NumbersIn(folder / "plain" / loop)));
  }
  EXPECT_GT(compared_with_plain, 100);
}

// Returns the lines of metrics.jsonl without what depends on the clock.
std::vector<std::string> ResultsIn(const std::filesystem::path& run_dir) {
  const std::string text = ReadFile(run_dir / "metrics.jsonl");
  const std::regex result(R"re("(loss|eval/loss|noise|gradient_norm)": ?[^,}]+)re");
  return {std::sregex_token_iterator(text.begin(), text.end(), result), {}};
}

TEST(MpiLoopsTest, PartsGiveTheSameBitsWhateverTheRanksAndHoweverOftenTheyChange) {
  const TempDirectory folder;
  const auto train = [&](const std::string& run, int ranks, int last_step) {
    const Command command = {CONVOY_LOOPS, "parts", folder / run, std::to_string(last_step)};
    const Command transport = {"env",
                               ranks == 3 ? "CONVOY_TRANSPORT=mpi" : "CONVOY_TRANSPORT=auto"};
    const ProcessResult result =
        RunProcess(ranks == 1 ? command : transport + UnderMpirun(ranks, command));
    EXPECT_EQ(result.exit_code, 0) << result;
    EXPECT_THAT(result.err, ::testing::Not(::testing::HasSubstr("may differ")));
    return result.err;
  };
  EXPECT_THAT(train("alone", 1, 10), ::testing::HasSubstr("Rolling back to step 2"));
  train("changing", 2, 2);
  train("changing", 3, 5);
  train("changing", 2, 8);
  train("changing", 3, 10);

  int programs = 0;
  for (const auto& run : std::filesystem::directory_iterator(folder / "alone")) {
    const std::filesystem::path other = folder / "changing" / run.path().filename();
    const ProcessResult diff = RunProcess({CONVOY_COMMAND, "diff", run.path(), other});
    EXPECT_EQ(diff.exit_code, 0) << other << diff;
    EXPECT_GE(ResultsIn(run).size(), 10);
    EXPECT_EQ(ResultsIn(run), ResultsIn(other)) << other;
    ++programs;
  }
  EXPECT_EQ(programs, 8);
}

}  // namespace
}  // namespace convoy::test
