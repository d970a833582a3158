// A format of a user's own in a pipeline, and the conformance test for such formats.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "convoy/input/permutation.h"
#include "convoy/testing/format_check.h"
#include "examples/formats/text_lines.h"
#include "tests/input/format_run.h"
#include "tests/input/pipeline_run.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

std::string TextOfLine(const Line& line) { return std::string(line.text); }
std::string TextAndSeed(const Line& line) { return absl::StrCat(line.text, " ", line.seed); }

// Four files with 45 lines in all. One is empty, and one was saved on Windows without a last break.
class OwnFormatTest : public ::testing::Test {
 protected:
  OwnFormatTest() {
    for (const auto& [name, count] : {std::pair("a", 20), {"b", 0}, {"c", 9}, {"d", 16}}) {
      Texts lines;
      for (int i = 0; i < count; ++i) all_.push_back(lines.emplace_back(absl::StrCat(name, i)));
      WriteFile(data_ / name, count == 9 ? absl::StrJoin(lines, "\r\n")
                                         : absl::StrJoin(lines, "\n") + (count > 0 ? "\n" : ""));
    }
  }

  Texts all_;
  TempDirectory data_;
  TempDirectory run_;
  TextLines lines_{.patterns = {data_ / "*"}, .mixing = {.window_samples = 7, .open_shards = 2}};
};

TEST_F(OwnFormatTest, TheDocsShowItWholeInAtMost40Lines) {
  const std::filesystem::path root = CONVOY_ROOT;
  const std::string header = ReadFile(root / "examples/formats/text_lines.h");
  const std::string code = header.substr(header.find("#include"));
  EXPECT_LE(std::ranges::count(code, '\n'), 40);
  EXPECT_NE(ReadFile(root / "docs/input.md").find("```cpp\n" + code + "```"), std::string::npos);
}

TEST_F(OwnFormatTest, ItConformsWithWindowsOfAnySize) {
  EXPECT_OK(CheckFormat(lines_, TextOfLine, {.samples = 45}));
  lines_.mixing = {.window_bytes = 10};
  EXPECT_OK(CheckFormat(lines_, TextOfLine, {.samples = 45}));
  lines_.mixing = {};
  EXPECT_OK(CheckFormat(lines_, TextOfLine, {.samples = 45}));
}

TEST_F(OwnFormatTest, WithoutAShuffleItsLinesComeInOrder) {
  const FormatRun run{.ranks = 2, .options = {.global_batch = 45, .shuffle = false, .epochs = 1}};
  const FormatResult result = TrainOn(lines_, TextOfLine, run);
  ASSERT_OK(result.status);
  EXPECT_EQ(result.batches, (std::map<int64_t, Texts>{{1, all_}}));
}

TEST_F(OwnFormatTest, ItResumesExactlyOnOtherNumbersOfRanks) {
  FormatRun run{.options = {.global_batch = 4}, .training = {.last_step = 25}};
  const FormatResult straight = TrainOn(lines_, TextAndSeed, run);
  ASSERT_EQ(straight.batches.size(), 25U);
  std::map<int64_t, Texts> resumed;
  run.training.run_dir = run_.path();
  for (const auto& [ranks, last_step] : {std::pair(2, 4), {3, 11}, {1, 17}, {2, 25}}) {
    run.ranks = ranks;
    run.training.last_step = last_step;
    FormatResult piece = TrainOn(lines_, TextAndSeed, run);
    ASSERT_OK(piece.status);
    resumed.merge(piece.batches);
    EXPECT_TRUE(piece.batches.empty()) << "Steps were repeated.";
  }
  EXPECT_EQ(resumed, straight.batches);
}

TEST_F(OwnFormatTest, ARollbackPassesOverTheBadBatch) {
  FormatRun run{.ranks = 2, .options = {.global_batch = 4}, .training = {.last_step = 8}};
  const FormatResult straight = TrainOn(lines_, TextAndSeed, run);
  run.training = {.run_dir = run_.path(),
                  .last_step = 7,
                  .save_every = {.steps = 3},
                  .on_non_finite = OnNonFinite::kRollBack};
  run.bad_step = 5;
  const FormatResult rolled = TrainOn(lines_, TextAndSeed, run);
  ASSERT_OK(rolled.status);
  for (int step = 1; step <= 7; ++step) {
    EXPECT_EQ(rolled.batches.at(step), straight.batches.at(step < 5 ? step : step + 1)) << step;
  }
}

TEST_F(OwnFormatTest, AResumeNoticesOtherContent) {
  FormatRun run{.options = {.global_batch = 4},
                .training = {.run_dir = run_.path(), .last_step = 2}};
  ASSERT_OK(TrainOn(lines_, TextOfLine, run).status);
  WriteFile(data_ / "a", "A" + ReadFile(data_ / "a").substr(1));
  run.training.last_step = 3;
  EXPECT_THAT(TrainOn(lines_, TextOfLine, run).log, ::testing::HasSubstr("a new epoch begins"));
}

TEST_F(OwnFormatTest, WhatItThrowsBecomesTheErrorOfAddPipeline) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  const auto count = [](std::span<const Line> lines) { return lines.size(); };
  EXPECT_THAT(AddPipeline(scaffold, TextLines{{data_ / "none*"}}, {.global_batch = 1}, count),
              FailsWith(absl::StatusCode::kNotFound, "Pipeline 'input': No file matches"));
}

TEST(FormatCheckTest, TheStockFormatsConform) {
  const auto index = [](const Indices::Sample& sample) { return absl::StrCat(sample.index); };
  EXPECT_OK(CheckFormat(Indices{35}, index, {.samples = 35}));
  for (const Compression compression : {Compression::kNone, Compression::kGzip}) {
    const TempDirectory data;
    const RecordFiles files{.patterns = {WriteIds(data.path(), {110, 0, 9, 21}, compression)},
                            .window_records = 13,
                            .open_files = 3};
    const auto bytes = [](const Record& record) { return std::string(record.bytes); };
    EXPECT_OK(CheckFormat(files, bytes, {.samples = 140, .resumes = 6}));
  }
}

enum class Planted : uint8_t {
  kNone,
  kBookmarkLags,
  kNoBookmark,
  kIgnoresStartEpoch,
  kIgnoresSeed,
  kOneOrderForAllEpochs,
  kAlwaysShuffles,
  kDrawsWithReplacement,
  kDropsTheShortBatch,
  kOmitsTheLast,
  kReturnsTooMany,
  kEndsWithAStatus,
  kSeedsIgnoreTheEpoch,
  kOrderOfTheProcess,
  kSharesItsPosition,
  kReusesItsBuffer,
  kUnstableFingerprint,
  kFingerprintIgnoresShuffle,
  kIgnoresTheDivision,
  kThrows,
  // These are faults of a ShardReader.
  kSeekIsOffByOne,
  kKeepsItsOwnBuffer,
};

// The numbers below 30, from a source that is written from scratch, and may have one fault.
struct PlantedNumbers {
  static constexpr int64_t kSize = 30;

  struct Sample {
    const int64_t* number = nullptr;
    uint64_t seed = 0;
  };

  class Numbers;

  struct Walk final : Stream<Sample> {
    Walk(const Numbers& numbers, const StreamStart& start);
    absl::StatusOr<Drawn<Sample>> Draw(int64_t count) override;

    const Numbers& source;
    uint64_t seed;
    int64_t epoch;
    int64_t own_position;
    std::shared_ptr<std::vector<int64_t>> buffer;
  };

  class Numbers final : public Source<Sample> {
   public:
    Numbers(Planted planted, bool shuffles, int number)
        : fault(planted), shuffle(shuffles), instance(number) {}

    uint64_t fingerprint() const override {
      return HashOfNumbers(shuffle && fault != Planted::kFingerprintIgnoresShuffle,
                           fault == Planted::kUnstableFingerprint ? instance : 0);
    }
    absl::StatusOr<std::unique_ptr<Stream<Sample>>> Open(
        const StreamStart& start, const std::atomic<bool>& /*stop*/) const override {
      return std::make_unique<Walk>(*this, start);
    }

    const Planted fault;
    const bool shuffle;
    const int instance;
    mutable int64_t shared_position = 0;
  };

  SourceOr<Sample> MakeSource(const SourceOptions& options) const {
    if (options.sharding == Sharding::kByFile && fault != Planted::kIgnoresTheDivision) {
      return absl::InvalidArgumentError("It has no files.");
    }
    return std::make_shared<Numbers>(fault, options.shuffle, ++made);
  }

  Planted fault = Planted::kNone;
  mutable int made = 0;
};

PlantedNumbers::Walk::Walk(const Numbers& numbers, const StreamStart& start)
    : source(numbers),
      seed(source.fault == Planted::kIgnoresSeed ? 0 : start.seed),
      epoch(source.fault == Planted::kIgnoresStartEpoch ? 0 : start.epoch),
      own_position(start.bookmark.empty() ? 0 : start.bookmark[0]) {
  if (source.fault == Planted::kOrderOfTheProcess) seed += source.instance;
  if (source.fault == Planted::kSharesItsPosition) source.shared_position = own_position;
}

absl::StatusOr<Drawn<PlantedNumbers::Sample>> PlantedNumbers::Walk::Draw(int64_t count) {
  using enum Planted;
  const Planted planted = source.fault;
  int64_t& position = planted == kSharesItsPosition ? source.shared_position : own_position;
  if (planted == kThrows && position > 9) throw std::runtime_error("The tape has torn.");
  int64_t size = std::min(count + (planted == kReturnsTooMany ? 1 : 0),
                          kSize - position - (planted == kOmitsTheLast ? 1 : 0));
  if (size < count && planted == kDropsTheShortBatch) size = 0;
  if (size < count && planted == kEndsWithAStatus) return EndOfInput();
  if (!buffer || planted != kReusesItsBuffer)
    buffer = std::make_shared<std::vector<int64_t>>(kSize);

  Drawn<Sample> drawn{.memory = {buffer}};
  const Permutation order(kSize, seed, planted == kOneOrderForAllEpochs ? 0 : epoch);
  for (int64_t i = 0; i < size; ++i, ++position) {
    uint64_t number = source.shuffle || planted == kAlwaysShuffles ? order[position] : position;
    if (source.shuffle && planted == kDrawsWithReplacement)
      number = SampleSeed(seed, epoch, position) % kSize;
    (*buffer)[i] = static_cast<int64_t>(number);
    drawn.samples.push_back(
        {&(*buffer)[i], SampleSeed(seed, planted == kSeedsIgnoreTheEpoch ? 0 : epoch, position)});
  }
  if (planted != kNoBookmark)
    drawn.after.push_back(position - (planted == kBookmarkLags ? size : 0));
  if (size < count) {
    ++epoch;
    position = 0;
  }
  return drawn;
}

std::string TextOfNumber(const PlantedNumbers::Sample& sample) {
  return absl::StrCat(*sample.number);
}

TEST(FormatCheckTest, ItNamesEachPlantedFaultOfASource) {
  using enum Planted;
  EXPECT_OK(CheckFormat(PlantedNumbers(), TextOfNumber, {.samples = 30}));
  const std::map<Planted, std::string> messages = {
      {kBookmarkLags, "After a resume behind sample 0 of epoch 0, sample 1 of the epoch is '0'"},
      {kNoBookmark, "without a bookmark"},
      {kIgnoresStartEpoch, "After a resume at the start of epoch 1"},
      {kIgnoresSeed, "another seed gives the same order"},
      {kOneOrderForAllEpochs, "another epoch gives the same order"},
      {kAlwaysShuffles, "Without `shuffle`, another seed gives another order"},
      {kDrawsWithReplacement, "A shuffled epoch loses the sample"},
      {kDropsTheShortBatch, "In batches of 7, the epoch has 28 samples in place of 30"},
      {kOmitsTheLast, "An epoch has 29 samples, but the data has 30"},
      {kReturnsTooMany, "Draw(1) returned 2 samples"},
      {kEndsWithAStatus, "Draw returned EndOfInput"},
      {kSeedsIgnoreTheEpoch, "has been used before"},
      {kOrderOfTheProcess, "In a second source"},
      {kSharesItsPosition, "Beside a second stream"},
      {kReusesItsBuffer, "changed when the stream went on"},
      {kUnstableFingerprint, "different fingerprints"},
      {kFingerprintIgnoresShuffle, "The fingerprint ignores `shuffle`"},
      {kIgnoresTheDivision, "The division by file between two ranks has the sample"},
      {kThrows, "The tape has torn."}};
  for (const auto& [fault, message] : messages) {
    const absl::Status status = CheckFormat(PlantedNumbers{fault}, TextOfNumber, {.samples = 30});
    EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr(message));
  }
}

TEST(FormatCheckTest, APipelineRefusesTheFaultsThatItCanSee) {
  using enum Planted;
  for (const auto& [fault, message] : {std::pair(kNoBookmark, "without a bookmark"),
                                       {kReturnsTooMany, "may return at most 4"},
                                       {kEndsWithAStatus, "The source returned EndOfInput"}}) {
    const FormatRun run{.options = {.global_batch = 4}, .training = {.last_step = 10}};
    EXPECT_THAT(TrainOn(PlantedNumbers{fault}, TextOfNumber, run).status,
                FailsWith(absl::StatusCode::kInternal, message));
  }
}

// Three shards of ten numbers each, which exist in no file, and whose reader can seek.
struct PlantedShards {
  using Sample = Line;

  class Reader final : public ShardReader<Line> {
   public:
    Reader(Planted fault, int64_t first, std::string& buffer)
        : fault_(fault), first_(first), buffer_(buffer) {}

    absl::StatusOr<Line> Next(SampleMemory& memory) override {
      if (next_ >= 10) return EndOfInput();
      const std::string text = absl::StrCat(100 + first_ + next_++);
      if (fault_ != Planted::kKeepsItsOwnBuffer) return Line{memory.Copy(text)};
      std::ranges::copy(text, buffer_.begin());
      return Line{buffer_};
    }
    int64_t offset() const override { return next_; }
    absl::StatusOr<bool> Seek(const ShardPlace& place) override {
      next_ = place.offset - (fault_ == Planted::kSeekIsOffByOne ? 1 : 0);
      return true;
    }

   private:
    const Planted fault_;
    const int64_t first_;
    std::string& buffer_;
    int64_t next_ = 0;
  };

  SourceOr<Line> MakeSource(const SourceOptions& options) const {
    const auto open = [planted = fault,
                       buffer = std::make_shared<std::string>("000")](const ShardToOpen& shard) {
      return std::make_unique<Reader>(planted, 10 * shard.number, *buffer);
    };
    return MakeShardedSource<Line>({.files = {{"a"}, {"b"}, {"c"}},
                                    .open = open,
                                    .mixing = {.window_samples = 4},
                                    .content = nullptr},
                                   options);
  }

  Planted fault = Planted::kNone;
};

TEST(FormatCheckTest, ItNamesEachPlantedFaultOfAShardReader) {
  using enum Planted;
  constexpr auto kFault = absl::StatusCode::kFailedPrecondition;
  EXPECT_OK(CheckFormat(PlantedShards(), TextOfLine, {.samples = 30}));
  EXPECT_THAT(CheckFormat(PlantedShards{kSeekIsOffByOne}, TextOfLine),
              FailsWith(kFault, "After a resume behind sample 4"));
  EXPECT_THAT(CheckFormat(PlantedShards{kKeepsItsOwnBuffer}, TextOfLine),
              FailsWith(kFault, "changed when the stream went on"));
}

}  // namespace
}  // namespace convoy::test
