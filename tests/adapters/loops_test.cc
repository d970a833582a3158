// Compares what each loop in loops/ ends with in plain libtorch, on two ranks, and after a kill.
#include <cstring>
#include <filesystem>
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

}  // namespace
}  // namespace convoy::test
