#include "convoy/input/fingerprint.h"

#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/files.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Fingerprint FingerprintOfText(const std::string& text) {
  return Fingerprint().Add(std::as_bytes(std::span(text)));
}

TEST(FingerprintTest, IsTheSizeAndTheCrc32cHoweverTheBytesAreDivided) {
  const std::string rest = "6789";
  EXPECT_EQ(FingerprintOfText("12345").Add(std::as_bytes(std::span(rest))).value(), 0x9'e306'9283U);
}

TEST(FingerprintTest, AResumeSaysOnceWhichRanksDataHasChanged) {
  const TempDirectory run;
  int64_t step = 0;
  // A rank for each text. Without any, two ranks that keep no fingerprint.
  const auto log_of = [&](const std::vector<std::string>& texts) {
    const TrainingOptions options{.run_dir = run.path(), .last_step = ++step};
    const auto results =
        RunRanks(texts.empty() ? 2 : static_cast<int>(texts.size()), [&](Job& job) {
          Scaffold scaffold(job);
          if (!texts.empty())
            AddDataFingerprint(scaffold, "text", FingerprintOfText(texts[job.rank()]));
          return Train(scaffold, scaffold.AddTrainOp("train", [] {}), options);
        });
    EXPECT_OK(results[0].status);
    return absl::StrJoin(results[0].log, "\n");
  };
  log_of({});
  EXPECT_THAT(log_of({"a", "b"}), Not(HasSubstr("has changed")));
  EXPECT_THAT(log_of({"a", "b", "c"}), Not(HasSubstr("has changed")));
  EXPECT_THAT(log_of({"a", "x", "c"}),
              HasSubstr("The data of 'text' has changed since step 3 was saved, on rank 1."));
  EXPECT_THAT(log_of({"a", "x"}), Not(HasSubstr("has changed")));
  log_of({});
}

TEST(FingerprintTest, CoversEveryByteOfSmallFilesAndBothEndsOfHugeOnes) {
  const TempDirectory folder;
  const std::string path = folder / "file";
  WriteFile(path, "");
  std::set<uint64_t> seen;
  const auto is_noticed = [&](uint64_t size, uint64_t offset) {
    std::filesystem::resize_file(path, size);
    seen.insert(FingerprintOfContent({{path, size}}).value());
    std::fstream(path).seekp(static_cast<std::streamoff>(offset)).put('x');
    return seen.insert(FingerprintOfContent({{path, size}}).value()).second;
  };
  for (uint64_t offset = 0; offset < 1'000'001; offset += 25'000) {
    EXPECT_TRUE(is_noticed(1'000'001, offset)) << offset;
  }
  EXPECT_TRUE(is_noticed(100ULL << 30, 1));
  EXPECT_TRUE(is_noticed(100ULL << 30, (100ULL << 30) - 1));
}

}  // namespace
}  // namespace convoy::test
