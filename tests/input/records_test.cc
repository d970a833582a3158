#include "convoy/input/records.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "convoy/input/example.h"
#include "core/internal/activity.h"
#include "core/internal/record_framing.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using ::testing::AnyOfArray;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Payloads = std::vector<std::string>;

constexpr std::array kCompressions = {Compression::kNone, Compression::kGzip, Compression::kZlib};

struct Contents {
  Payloads payloads;
  absl::Status error;
  int64_t damaged = 0;
};

class RecordsTest : public ::testing::Test {
 protected:
  std::string Pack(const Payloads& payloads, Compression compression = Compression::kNone) const {
    RecordWriter writer = RecordWriter::Create(path_, compression).value();
    for (const std::string& payload : payloads) ThrowIfFailed(writer.Write(payload));
    ThrowIfFailed(writer.Close());
    return ReadFile(path_);
  }

  Contents Unpack(const std::string& bytes, const RecordOptions& options = {}) const {
    fs::remove(path_);  // Some file systems flush a file that is overwritten.
    WriteFile(path_, bytes);
    RecordReader reader = RecordReader::Open(path_, options).value();
    Contents contents;
    absl::StatusOr<Record> record = reader.Next();
    for (; record.ok(); record = reader.Next()) contents.payloads.emplace_back(record->bytes);
    EXPECT_EQ(reader.Next().status(), record.status());
    if (!IsEndOfInput(record.status())) contents.error = record.status();
    contents.damaged = reader.damaged();
    return contents;
  }

  TempDirectory folder_;
  const fs::path path_ = folder_ / "file";
};

std::string Noise(size_t size) {
  std::mt19937 random(size);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// A header that claims `length`, and has the right checksum.
std::string Header(uint64_t length) {
  std::string header(reinterpret_cast<const char*>(&length), sizeof(length));
  const uint32_t checksum = MaskedCrc32c(header);
  return header.append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
}

TEST_F(RecordsTest, ReadsWhatItWroteInEveryCompression) {
  const Payloads payloads = {"", "a", Noise(700'000), "b", Noise(65'536 - 16), Noise(300)};
  for (const Compression compression : kCompressions) {
    for (const Payloads& written : {payloads, Payloads()}) {
      const Contents contents = Unpack(Pack(written, compression));
      EXPECT_OK(contents.error);
      EXPECT_TRUE(contents.payloads == written);
    }
  }
}

TEST_F(RecordsTest, APlainFileMayBeginLikeACompressedOne) {
  for (const size_t length : {0x088b1f, 0x9c78}) {
    EXPECT_TRUE(Unpack(Pack({Noise(length)})).payloads == Payloads{Noise(length)});
  }
}

TEST_F(RecordsTest, CompressedFilesThatWereJoinedAreOne) {
  for (const Compression compression : {Compression::kGzip, Compression::kZlib}) {
    const Contents contents =
        Unpack(Pack({"a"}, compression) + Pack({}, compression) + Pack({"b"}, compression));
    EXPECT_OK(contents.error);
    EXPECT_THAT(contents.payloads, ElementsAre("a", "b"));
  }
}

TEST_F(RecordsTest, ZerosMayFollowACompressedFileButNotLieInIt) {
  for (const Compression compression : {Compression::kGzip, Compression::kZlib}) {
    for (const size_t zeros : {1, 512, 200'000}) {
      const std::string padded = Pack({"a"}, compression) + std::string(zeros, '\0');
      const Contents contents = Unpack(padded);
      EXPECT_OK(contents.error);
      EXPECT_THAT(contents.payloads, ElementsAre("a"));
      EXPECT_THAT(Unpack(padded + Pack({"b"}, compression)).error,
                  FailsWith(StatusCode::kDataLoss, "corrupt"));
    }
  }
}

TEST_F(RecordsTest, NoCutIsTakenForTheEnd) {
  for (const Compression compression : kCompressions) {
    const std::string whole = Pack({"first", "second"}, compression);
    for (size_t size = 1; size < whole.size(); ++size) {
      if (compression == Compression::kNone && size == 21) continue;  // Between the records.
      EXPECT_THAT(Unpack(whole.substr(0, size)).error,
                  FailsWith(StatusCode::kDataLoss, "truncated"))
          << size;
      EXPECT_EQ(Unpack(whole.substr(0, size), {.skip_damaged = true}).damaged, 1) << size;
    }
  }
}

TEST_F(RecordsTest, DamageIsPlacedOrSkippedAndCounted) {
  const std::string good = Pack({"first", "second", "third"});
  for (size_t at = 21; at < 43; ++at) {
    std::string bad = good;
    bad[at] ^= 4;
    EXPECT_THAT(
        Unpack(bad).error,
        FailsWith(StatusCode::kDataLoss, path_.string() + " is corrupt at offset 21 (record 1)"));
    const Contents skipped = Unpack(bad, {.skip_damaged = true});
    EXPECT_OK(skipped.error);
    EXPECT_THAT(skipped.payloads, ElementsAre("first", "third"));
    EXPECT_EQ(skipped.damaged, 1);
  }
}

TEST_F(RecordsTest, ARecordOverTheLimitIsRefusedAndNeverSkipped) {
  for (const uint64_t length : {uint64_t{kMaxRecordBytes} + 1, UINT64_MAX}) {
    EXPECT_THAT(Unpack(Header(length), {.skip_damaged = true}).error,
                FailsWith(StatusCode::kInvalidArgument, "the limit is 1073741824"));
  }
  EXPECT_THAT(Unpack(Header(kMaxRecordBytes)).error, FailsWith(StatusCode::kDataLoss, "truncated"));
  const Contents contents = Unpack(Pack({"four", "five!"}), {.max_record_bytes = 4});
  EXPECT_THAT(contents.payloads, ElementsAre("four"));
  EXPECT_THAT(contents.error, FailsWith(StatusCode::kInvalidArgument, "5 bytes at offset 20"));
}

void Mutate(std::string& bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  const size_t size = 1 + (random() % 24);
  switch (random() % 4) {
    case 0:
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << (random() % 8)));
      break;
    case 1:
      bytes.erase(std::max<size_t>(at, 1), size);
      break;
    case 2:
      bytes.insert(at, Noise(size));
      break;
    default:
      bytes.replace(at, size, size, random() % 2 == 0 ? '\0' : '\xff');
  }
}

// Records are of 46 bytes or more, so no mutation removes a whole one.
TEST_F(RecordsTest, AMutatedFileNeverGivesWrongDataOrLosesAnyInSilence) {
  Payloads payloads;
  for (size_t size = 30; size < 36; ++size) payloads.emplace_back(size, static_cast<char>(size));
  std::mt19937 random(1);
  for (const Compression compression : kCompressions) {
    const std::string good = Pack(payloads, compression);
    for (int round = 0; round < 1000; ++round) {
      SCOPED_TRACE(round);
      std::string bad = good;
      Mutate(bad, random);
      const Contents strict = Unpack(bad);
      ASSERT_LE(strict.payloads.size(), payloads.size());
      ASSERT_TRUE(std::equal(strict.payloads.begin(), strict.payloads.end(), payloads.begin()));
      ASSERT_TRUE(strict.error.ok() ? strict.payloads == payloads : absl::IsDataLoss(strict.error));

      const Contents lenient = Unpack(bad, {.skip_damaged = true});
      ASSERT_OK(lenient.error);
      ASSERT_THAT(lenient.payloads, Each(AnyOfArray(payloads)));
      ASSERT_EQ(lenient.damaged > 0, !strict.error.ok());
      // Damage to compressed data may lose all the rest, or copy an earlier record.
      if (compression != Compression::kNone) continue;
      ASSERT_TRUE(std::ranges::includes(payloads, lenient.payloads));
      ASSERT_GE(lenient.payloads.size(), 4U);
    }
  }
}

TEST(ExampleMutationTest, AMutatedPayloadIsRefusedOrSurvivesARoundTrip) {
  SequenceExample example;
  for (int i = 0; i < 9; ++i) example.context().Set(absl::StrCat(i), std::vector<int64_t>{-i, i});
  example.SetList("list", {std::vector{1.5F}, std::vector<std::string>{"text"}, {}});
  const std::string good = example.Serialize();
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bad = good;
    Mutate(bad, random);
    if (!example.Parse({.bytes = bad}).ok()) {
      ASSERT_THAT(example.context().names(), IsEmpty());
      ++refused;
      continue;
    }
    SequenceExample again;
    ASSERT_OK(again.Parse({.bytes = example.Serialize()}));
    for (const std::string& name : example.context().names()) {
      ASSERT_NE(again.context()[name].kind(), Feature::Kind::kMissing);
      ASSERT_EQ(again.context()[name].kind(), example.context()[name].kind());
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_LT(refused, 4900);
}

TEST_F(RecordsTest, AWriterThatIsNotClosedLeavesTheOldFileAndNothingElse) {
  const std::string old = Pack({"old"});
  EXPECT_OK(RecordWriter::Create(path_).value().Write(Noise(1 << 20)));
  EXPECT_EQ(ReadFile(path_), old);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
  EXPECT_THAT(RecordWriter::Create(folder_ / "no/file").status(),
              FailsWith(StatusCode::kNotFound, "no/file"));
}

TEST_F(RecordsTest, PassingOverMuchDataCountsAsProgress) {
  Pack(Payloads(1000, Noise(1000)));
  RecordSet set = RecordSet::Open({path_}).value();
  ActivityTracker tracker;
  const ActivityScope scope(tracker, Activity::kHook, "evaluation");
  const uint64_t before = tracker.Observe().progress;
  EXPECT_OK(set.Read(std::vector<int64_t>{999}));
  EXPECT_GT(tracker.Observe().progress, before + 10);
}

TEST_F(RecordsTest, ASetFindsRecordsAcrossFilesInAnyOrder) {
  WriteFile(folder_ / "part[1]", Pack({"a", "b"}, Compression::kGzip));
  WriteFile(folder_ / "part2", Pack({}));
  WriteFile(folder_ / "part3", Pack({"c", "d", "e"}));
  RecordSet set = RecordSet::Open({folder_ / "part[1]", folder_ / "part*"}).value();
  EXPECT_EQ(set.size(), 5);
  const std::span<const Record> records = set.Read(std::vector<int64_t>{1, 2, 4, 4, 0}).value();
  std::string letters;
  for (const Record& record : records) absl::StrAppend(&letters, record.bytes);
  EXPECT_EQ(letters, "bceea");
  EXPECT_EQ(records[2].Where(), (folder_ / "part3").string() + ", record 2");
  EXPECT_THAT(set.Read(std::vector<int64_t>{5}).status(),
              FailsWith(StatusCode::kInvalidArgument, "no record 5 among 5"));
  EXPECT_THAT(RecordSet::Open({folder_ / "part*", folder_ / "x*"}).status(),
              FailsWith(StatusCode::kNotFound, "x*'"));
  EXPECT_THAT(RecordSet::Open({folder_.path()}).status(),
              FailsWith(StatusCode::kNotFound, "It is a folder"));
}

TEST_F(RecordsTest, AShardThatIsNotOnDiskIsNamed) {
  const std::string record = Pack({"a"});
  for (const char* name : {"a-00000-of-00003.gz", "a-00002-of-00003.gz", "b-1-of-2", "b-2-of-2",
                           "c-001-of-002", "best-of-2", "d-0-of-1"}) {
    WriteFile(folder_ / name, record);
  }
  EXPECT_THAT(RecordSet::Open({folder_ / "a-*"}).status(),
              FailsWith(StatusCode::kNotFound, "a-00001-of-00003.gz is missing"));
  EXPECT_THAT(RecordSet::Open({folder_ / "c-*"}).status(),
              FailsWith(StatusCode::kNotFound, "c-002-of-002, if they count from 1) is missing"));
  EXPECT_THAT(RecordSet::Open({folder_ / "c-*"}).status(),
              FailsWith(StatusCode::kNotFound, "c-000-of-002 (or "));
  EXPECT_EQ(RecordSet::Open({folder_ / "a-*"}, {.allow_missing_shards = true}).value().size(), 2);
  EXPECT_EQ(RecordSet::Open({folder_ / "[bd]*"}).value().size(), 4);
  EXPECT_EQ(RecordSet::Open({folder_ / "b-2-of-2"}).value().size(), 1);
}

}  // namespace
}  // namespace convoy::test
