// convoy-images: its decoding and augmentation beside Pillow's, and the program itself.
#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <string>
#include <vector>

#include "examples/images/decode.h"
#include "examples/images/test_set.h"
#include "examples/images/transforms.h"
#include "gmock/gmock.h"
#include "nlohmann/json.hpp"
#include "tests/support/minio_server.h"
#include "tests/support/process.h"
#include "tests/support/s3_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;

int LargestDifference(const std::vector<uint8_t>& ours, absl::string_view pillows) {
  EXPECT_EQ(ours.size(), pillows.size());
  int largest = 0;
  for (size_t i = 0; i < std::min(ours.size(), pillows.size()); ++i) {
    largest = std::max(largest, std::abs(ours[i] - static_cast<uint8_t>(pillows[i])));
  }
  return largest;
}

images::Box WholeImage(int width, int height) { return {0, 0, width, height}; }

WebDatasetReader EncodedImages() {
  return WebDatasetReader::Open({{CONVOY_SHARDS "/images.tar.gz"}}).value();
}

TEST(ImagesTest, DecodesAndResizesEveryKindOfImageAsPillowDoes) {
  WebDatasetReader reader = EncodedImages();
  for (int i = 0; i < 8; ++i) {
    const WebSample sample = reader.Next().value();
    SCOPED_TRACE(sample.Where());
    const images::Image part = images::Decode(*sample.Bytes("jpg"), [](int width, int height) {
                                 EXPECT_EQ(std::pair(width, height), std::pair(56, 40));
                                 return images::Box{16, 17, 32, 20};
                               }).value();
    EXPECT_LE(LargestDifference(part.pixels, *sample.Bytes("part")), 1);
    for (const auto& [name, side, flip] :
         {std::tuple("smaller", 9, false), std::tuple("mirrored", 24, true)}) {
      std::vector<uint8_t> square(3 * side * side);
      images::Resize(part, side, flip, square);
      EXPECT_LE(LargestDifference(square, *sample.Bytes(name)), 2) << name;
    }
  }
}

TEST(ImagesTest, RefusesImagesThatAreCutOffForeignOrHuge) {
  WebDatasetReader reader = EncodedImages();
  for (int i = 0; i < 8; ++i) {
    const absl::string_view file = reader.Next().value().Bytes("jpg").value();
    for (const size_t size : {size_t{20}, file.size() * 3 / 4}) {
      EXPECT_THAT(images::Decode(file.substr(0, size), WholeImage),
                  FailsWith(kDataLoss, "damaged"));
    }
  }
  EXPECT_THAT(images::Decode("GIF89a", WholeImage), FailsWith(kInvalidArgument, "neither"));
  reader.Rewind();
  std::string huge(reader.Next().value().Bytes("jpg").value());
  huge.replace(huge.find("\xff\xc0") + 5, 4, "\xf0\x01\xf0\x01");  // Its height and width.
  EXPECT_THAT(images::Decode(huge, WholeImage), FailsWith(kInvalidArgument, "61441 by 61441"));
}

TEST(ImagesTest, RandomViewsLieInTheImageAndCoverTheUsualRanges) {
  int flips = 0;
  std::vector<double> areas;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    for (const auto& [width, height] : {std::pair(400, 400), std::pair(1, 1), std::pair(2, 900)}) {
      const auto [box, is_flipped] = images::RandomView(width, height, seed);
      ASSERT_TRUE(box.left >= 0 && box.width >= 1 && box.left + box.width <= width);
      ASSERT_TRUE(box.top >= 0 && box.height >= 1 && box.top + box.height <= height);
      if (width != 400) continue;
      ASSERT_NEAR(std::log(1.0 * box.width / box.height), 0, std::log(4.0 / 3) + 0.01);
      areas.push_back(1.0 * box.width * box.height / (width * height));
      flips += is_flipped ? 1 : 0;
    }
  }
  EXPECT_NEAR(flips, 500, 60);
  EXPECT_NEAR(std::ranges::min(areas), 0.08, 0.01);
  EXPECT_GT(std::ranges::max(areas), 0.95);
}

TEST(ImagesTest, AugmentationFollowsTheSeedOfTheSample) {
  WebDatasetReader reader = EncodedImages();
  std::vector<WebSample> samples(3, reader.Next().value());
  samples[1].seed = 1;
  const auto pixels = [&](size_t i) {
    const images::BatchOptions options{.side = 16, .classes = 1, .augment = true};
    return images::MakeBatch({&samples[i], 1}, options).value().pixels;
  };
  EXPECT_NE(pixels(0), pixels(1));
  EXPECT_EQ(pixels(0), pixels(2));
}

TEST(ImagesTest, TheTestSetReadsIndicesInAnyOrder) {
  images::TestSet set({{CONVOY_SHARDS "/colors-*"}}, {.side = 16, .classes = 3});
  EXPECT_EQ(set.size(), 72);
  const std::vector<uint8_t> both = set.Read(std::vector<int64_t>{3, 50}).pixels;
  std::vector<uint8_t> backward = set.Read(std::vector<int64_t>{50, 3}).pixels;
  EXPECT_NE(backward, both);
  std::ranges::rotate(backward, backward.begin() + (std::ssize(backward) / 2));
  EXPECT_EQ(backward, both);
}

class MpiImagesTest : public ::testing::Test {
 protected:
  template <typename Server>
  static void PutShards(Server& server) {
    for (const std::string name : {"colors-0.tar.gz", "colors-1.tar.gz", "colors-2.tar.gz"}) {
      server.Put(name, ReadFile(CONVOY_SHARDS "/" + name));
    }
  }

  Command Program(const std::string& run, const Command& flags) const {
    return Command{CONVOY_IMAGES, "--data", "s3://bucket/colors-{0..1}.tar.gz"} +
           Command{"--test-data", "s3://bucket/colors-2.tar.gz", "--run-dir", runs_ / run} +
           Command{"--classes=3", "--size=16", "--batch=8", "--lr=0.01", "--threads=1", "--json"} +
           flags;
  }

  static nlohmann::json ReportOf(const Command& command) {
    const ProcessResult result = RunProcess(command);
    EXPECT_EQ(result.exit_code, 0) << result;
    return nlohmann::json::parse(result.out);
  }

  void ExpectAKilledRunToGoOnToTheSameBits() const {
    {
      Process first(
          UnderMpirun(2, Program("run", {"--parts=2", "--steps=99999", "--save-every=20"})));
      ASSERT_TRUE(WaitUntil([&] { return exists(runs_ / "run/checkpoints/step-20"); }))
          << first.err();
      for (const pid_t rank : first.Children()) kill(rank, SIGKILL);
      EXPECT_NE(first.Wait().exit_code, 0);
    }
    const int64_t saved = ReportOf({CONVOY_COMMAND, "inspect", runs_ / "run", "--json"})["step"];
    const Command flags = {"--parts=2", "--steps", std::to_string(saved + 15)};
    const nlohmann::json resumed = ReportOf(Program("run", flags));
    EXPECT_EQ(resumed["resumed_from"], saved);
    EXPECT_GE(resumed["accuracy"], 0.9);
    ReportOf(Program("straight", flags));
    const ProcessResult diff =
        RunProcess({CONVOY_COMMAND, "diff", runs_ / "run", runs_ / "straight"});
    EXPECT_EQ(diff.exit_code, 0) << diff;
  }

  TempDirectory runs_;
};

TEST_F(MpiImagesTest, AKilledRunGoesOnFromABucketToTheSameBitsOnOtherRanks) {
  S3Server server;
  PutShards(server);
  ExpectAKilledRunToGoOnToTheSameBits();
}

TEST_F(MpiImagesTest, AKilledRunGoesOnFromRealS3ToTheSameBitsOnOtherRanks) {
  if (!MinioServer::Program()) GTEST_SKIP() << MinioServer::kWhySkipped;
  MinioServer server;
  PutShards(server);
  ExpectAKilledRunToGoOnToTheSameBits();
}

TEST_F(MpiImagesTest, EpochsEndTheRunAlsoWhenRanksDivideTheShards) {
  S3Server server;
  PutShards(server);
  const Command command = UnderMpirun(2, Program("run", {"--epochs=2", "--by-file"}));
  const nlohmann::json first = ReportOf(command);
  EXPECT_EQ(first["step"], 12);
  const nlohmann::json again = ReportOf(command);
  EXPECT_EQ(again["resumed_from"], 12);
  EXPECT_EQ(again["loss"], first["loss"]);
}

TEST_F(MpiImagesTest, RepeatedFlagsAddTheirShards) {
  S3Server server;
  PutShards(server);
  const Command more = {"--epochs=1", "--data=s3://bucket/colors-2.tar.gz"};
  EXPECT_EQ(ReportOf(Program("run", more))["step"], 9);
  const ProcessResult result = RunProcess(Program(
      "other", {"--test-data=s3://bucket/missing.tar", "--test-data=s3://bucket/colors-2.tar.gz"}));
  EXPECT_THAT(result.err, ::testing::HasSubstr("missing.tar"));
}

TEST_F(MpiImagesTest, ALabelBeyondTheClassesIsNamed) {
  S3Server server;
  PutShards(server);
  const ProcessResult result = RunProcess(Program("run", {"--classes=2"}));
  EXPECT_EQ(result.exit_code, 2) << result;
  EXPECT_THAT(result.err,
              ::testing::ContainsRegex("colors-.\\.tar\\.gz, sample '0..' has the label 2"));
}

}  // namespace
}  // namespace convoy::test
