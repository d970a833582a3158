// How shards are found and read, without a pipeline.
#include <clocale>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "input/webdataset/braces.h"
#include "tests/input/tar_shards.h"
#include "tests/support/files.h"
#include "tests/support/s3_server.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using enum absl::StatusCode;
using Words = std::vector<std::string>;

TEST(BracesTest, ExpandAsInBash) {
  for (const auto& [pattern, names] : std::vector<std::pair<std::string, Words>>{
           {"plain", {"plain"}},
           {"a-{08..10}.tar", {"a-08.tar", "a-09.tar", "a-10.tar"}},
           {"{9..11}", {"9", "10", "11"}},
           {"{0..010..5}", {"000", "005", "010"}},
           {"{1..-1}", {"1", "0", "-1"}},
           {"{a..e..2}", {"a", "c", "e"}},
           {"{a,b}/{1..2}", {"a/1", "a/2", "b/1", "b/2"}},
           {"x{,.{gz,zst}}", {"x", "x.gz", "x.zst"}},
           {"{a}{}{1..b}", {"{a}{}{1..b}"}},
           {"{x{1,2}}", {"{x1}", "{x2}"}},
           {R"(\{a{b\,c,d})", {"{ab,c", "{ad"}}}) {
    EXPECT_THAT(ExpandBraces(pattern), IsOkAndHolds(names)) << pattern;
  }
}

TEST(BracesTest, RefuseWhatIsUnbalancedOrTooMuch) {
  for (const auto& [pattern, text] : std::vector<std::pair<std::string, std::string>>{
           {"a-{0..3.tar", "'a-{0..3.tar' has a brace without its partner"},
           {"a}", "has a brace without its partner"},
           {"{0..99999999999999999}", "more than 1000000 names"},
           {"{0..1999}{0..1999}", "more than 1000000 names"},
           {std::string(99, '{') + std::string(99, '}'), "nests braces more than 32 deep"}}) {
    EXPECT_THAT(ReadAll({{pattern}}).status, FailsWith(kInvalidArgument, text));
  }
}

void ExpectWhatTheReferenceRead(const std::string& name) {
  const std::string path = CONVOY_FIXTURES "/" + name;
  const Words expected = absl::StrSplit(ReadFile(path + ".expected"), '\n', absl::SkipEmpty());
  const ReadSamples read = ReadAll({{path}});
  EXPECT_OK(read.status);
  EXPECT_EQ(read.described, expected);
}

class ShardTest : public ::testing::Test {
 protected:
  ReadSamples Read(const std::string& bytes, bool skip_damaged = false) const {
    WriteFile(path_, bytes);
    return ReadAll({.patterns = {path_}, .skip_damaged = skip_damaged});
  }

  TempDirectory folder_;
  const std::string path_ = folder_ / "shard";
};

TEST_F(ShardTest, GroupsFilesAsTheReferenceReaderDoes) {
  ExpectWhatTheReferenceRead("written.tar.gz");
  ExpectWhatTheReferenceRead("gnu.tar.zst");
}

TEST_F(ShardTest, KeysDoNotDependOnTheLocale) {
  const std::string before = std::setlocale(LC_ALL, nullptr);
  ASSERT_NE(std::setlocale(LC_ALL, "C.UTF-8"), nullptr);
  ExpectWhatTheReferenceRead("written.tar.gz");
  std::setlocale(LC_ALL, before.c_str());
}

TEST_F(ShardTest, IgnoresTheHiddenFilesOfMacOs) {
  const ReadSamples read =
      Read(Tar({{"d/._a.cls", "x"}, {"d/a.cls", "1"}, {"d/._a.txt", "x"}, {"d/a.txt", "2"}}));
  EXPECT_THAT(read.described, ElementsAre("d/a cls=1:49 txt=1:50"));
}

TEST_F(ShardTest, TellsTheCompressionFromTheContentAndJoinsFrames) {
  const std::string tar = TarOfNumbers(0, 5, 100'000);
  const Words plain = Read(tar).described;
  ASSERT_EQ(plain.size(), 5);
  const std::string skippable_frame("\x50\x2a\x4d\x18\1\0\0\0x", 9);
  for (const std::string& packed :
       {Gzipped(tar), Zstd(tar), Gzipped(tar.substr(0, 777)) + Gzipped(tar.substr(777)),
        skippable_frame + Zstd(tar.substr(0, 777)) + Zstd(tar.substr(777))}) {
    const ReadSamples read = Read(packed);
    EXPECT_OK(read.status);
    EXPECT_EQ(read.described, plain);
  }
}

TEST_F(ShardTest, AnArchiveWithoutFilesHasNoSamples) {
  const ReadSamples read = Read(std::string(10240, '\0'));
  EXPECT_OK(read.status);
  EXPECT_THAT(read.keys, IsEmpty());
}

TEST_F(ShardTest, NoCutGoesUnnoticedOrYieldsHalfASample) {
  const std::string tar = TarOfNumbers(0, 2, 10);
  const Words whole = Read(tar).described;
  // A plain archive is whole once its end marker has begun.
  for (const auto& [bytes, needed, step] :
       {std::tuple(tar, tar.size() - 512, 128), std::tuple(Gzipped(tar), Gzipped(tar).size(), 1),
        std::tuple(Zstd(tar), Zstd(tar).size(), 1)}) {
    for (size_t size = 0; size < needed; size += step) {
      const ReadSamples read = Read(bytes.substr(0, size));
      ASSERT_THAT(read.status, FailsWith(kDataLoss, path_)) << size;
      ASSERT_EQ(read.described, Words(whole.begin(), whole.begin() + std::ssize(read.described)));
    }
  }
}

TEST_F(ShardTest, NamesThePlaceOfDamage) {
  const std::string tar = TarOfNumbers(0, 3);
  const auto changed = [](std::string bytes, size_t place) {
    bytes[place] ^= 1;
    return bytes;
  };
  const std::string gzip = Gzipped(tar);
  const std::string zstd = Zstd(tar);
  for (const auto& [bytes, text] : std::vector<std::pair<std::string, std::string>>{
           {tar.substr(0, 2600), "is truncated at offset 2600: it breaks off in '1.bin'. Get"},
           {tar.substr(0, 4096), "is truncated at offset 4096: it breaks off after '1.cls'"},
           {changed(tar, 2050), "is damaged at offset 2048: the header after '0.cls' is not valid"},
           {changed(tar, 0), "is damaged at offset 0: the header is not valid"},
           {std::string(tar).replace(2048, 512, 512, '\0'),
            "is damaged at offset 2048: it has an end marker there, but more data at offset 2560"},
           {tar + tar, "at offset 6144: it has an end marker there, but more data at offset 7168"},
           {tar.substr(0, 2600) + std::string(2 << 20, '\0'), "more than 1 MiB of zeros follow"},
           {changed(gzip, gzip.size() - 6),
            "at offset 7168 of its unpacked data: decompression fails after '2.cls' (incorrect"},
           {changed(zstd, zstd.size() - 1), "of its unpacked data: decompression fails"},
           {gzip.substr(0, gzip.size() - 2), "is truncated at offset 7168 of its unpacked data"},
           {"", "is empty"},
           {"<html>\x1b[2J", R"(is no tar archive: it begins with '<html>\x1b[2J')"},
           {Tar({{"a.cls", "1"}, {"a.txt", ""}, {"a.CLS", "2"}}),
            ", sample 'a' has two 'cls' files, before offset 2560"}}) {
    const absl::Status status = Read(bytes).status;
    EXPECT_THAT(status, FailsWith(kDataLoss, text));
    EXPECT_THAT(status, FailsWith(kDataLoss, path_));
  }
}

TEST_F(ShardTest, SkipsDamageOnRequestAndCountsIt) {
  WriteFile(folder_ / "1.tar", TarOfNumbers(0, 4).substr(0, 5700));
  WriteFile(folder_ / "2.tar", Tar({{"a.cls", "1"}, {"a.cls", "2"}, {"b.cls", "3"}}));
  const ReadSamples read = ReadAll({.patterns = {folder_ / "*"}, .skip_damaged = true});
  EXPECT_OK(read.status);
  EXPECT_THAT(read.keys, ElementsAre("0", "1", "b"));
  EXPECT_EQ(read.damage.count, 2);
  EXPECT_THAT(read.damage.first, HasSubstr("1.tar is truncated at offset 5700"));
}

TEST_F(ShardTest, NeverSkipsWhatIsNoDamage) {
  EXPECT_THAT(Read("BZh91AY&SY...", true).status, FailsWith(kFailedPrecondition, "with bzip2"));
  EXPECT_THAT(Read("\3757zXZ", true).status, FailsWith(kFailedPrecondition, "with xz"));
  WriteFile(path_, TarOfNumbers(0, 2));
  WebDataset data{.patterns = {path_}, .skip_damaged = true, .max_sample_bytes = 1125};
  EXPECT_OK(ReadAll(data).status);
  --data.max_sample_bytes;
  EXPECT_THAT(ReadAll(data).status, FailsWith(kFailedPrecondition, "'0' is larger than 1124"));

  WebDatasetReader reader = WebDatasetReader::Open(data).value();
  std::filesystem::resize_file(path_, 2048);
  EXPECT_THAT(reader.Next(), FailsWith(kDataLoss, "has shrunk during the run"));
}

TEST_F(ShardTest, ASampleFindsItsFilesOrSaysWhatItHas) {
  WriteFile(path_, Tar({{"k.PNG", "image"}, {"k.cls", "\xef\xbb\xbf 12\r\n"}, {"k.txt", "1.5"}}));
  WebDatasetReader reader = WebDatasetReader::Open({{path_}}).value();
  const WebSample sample = reader.Next().value();
  EXPECT_THAT(sample.Bytes("jpg;png;txt"), IsOkAndHolds("image"));
  EXPECT_THAT(sample.Int64("cls"), IsOkAndHolds(12));
  EXPECT_THAT(sample.Int64("txt"), FailsWith(kInvalidArgument, "holds '1.5', and not a whole"));
  EXPECT_THAT(sample.Bytes("jpg"),
              FailsWith(kNotFound, path_ + ", sample 'k' has no 'jpg' file. It has 'cls', 'png'"));
}

TEST_F(ShardTest, PatternsKeepTheirOrderAndEveryNameMustExist) {
  for (const int key : {8, 9, 10}) {
    WriteFile(folder_ / (std::to_string(key) + ".tar"), TarOfNumbers(key, 1));
  }
  WriteFile(folder_ / "odd{1,2}::", TarOfNumbers(1, 1));
  const std::string in = folder_.path().string() + "/";
  EXPECT_THAT(ReadAll({{in + "{8..10}.tar"}}).keys, ElementsAre("8", "9", "10"));
  EXPECT_THAT(ReadAll({{in + "*.tar::" + in + "8.tar", in + "odd{1,2}::"}}).keys,
              ElementsAre("10", "8", "9", "8", "1"));
  EXPECT_THAT(ReadAll({{in + "{8..11}.tar"}}).status, FailsWith(kNotFound, in + "11.tar"));
  EXPECT_THAT(ReadAll({{"pipe:cat a.tar"}}).status, FailsWith(kInvalidArgument, "URL itself"));
  EXPECT_THAT(ReadAll({}).status, FailsWith(kInvalidArgument, "at least one shard"));
}

TEST(RemoteShardTest, ReadsBracesAndGlobsInS3) {
  S3Server server;
  server.Put("set/0.tar", TarOfNumbers(0, 2));
  server.Put("set/1.tar", Zstd(TarOfNumbers(2, 1)));
  EXPECT_THAT(ReadAll({{"s3://bucket/set/{1..0}.tar"}}).keys, ElementsAre("2", "0", "1"));
  EXPECT_THAT(ReadAll({{"s3://bucket/set/1.tar::s3://bucket/set/*.tar"}}).keys,
              ElementsAre("2", "0", "1", "2"));
  EXPECT_THAT(ReadAll({{"s3://bucket/set/{0..2}.tar"}}).status, FailsWith(kNotFound, "set/2.tar"));
  EXPECT_THAT(ReadAll({{"s3://bucket/*.tgz"}}).status, FailsWith(kNotFound, "No object matches"));
}

TEST(RemoteShardTest, AChangedObjectIsNotSkippedAsDamage) {
  S3Server server;
  server.Put("0.tar", TarOfNumbers(0, 2));
  auto reader = WebDatasetReader::Open({.patterns = {"s3://bucket/0.tar"}, .skip_damaged = true});
  server.Put("0.tar", TarOfNumbers(5, 2));
  EXPECT_THAT(reader.value().Next(), FailsWith(kFailedPrecondition, "has changed"));
}

TEST(RemoteShardTest, ShowsNoSecretOfAUrl) {
  const std::string cut = TarOfNumbers(0, 2).substr(0, 3000);
  const HttpServer server([&](const auto& request) { return ServeBytes(request, cut, "\"1\""); });
  for (const char* shards : {"/{0..1}.tar", "/{0..1.tar"}) {
    const absl::Status status = ReadAll({{server.url() + shards + "?signature=hush"}}).status;
    EXPECT_THAT(status.ToString(), HasSubstr(server.url() + "/"));
    EXPECT_THAT(status.ToString(), Not(HasSubstr("hush")));
  }
  EXPECT_EQ(server.requests().back().target, "/0.tar?signature=hush");
}

}  // namespace
}  // namespace convoy::test
