// WebDataset as the source of a pipeline.
#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/pipeline.h"
#include "convoy/testing/format_check.h"
#include "convoy/testing/ranks.h"
#include "gmock/gmock.h"
#include "tests/input/tar_shards.h"
#include "tests/support/files.h"
#include "tests/support/s3_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/stored_runs.h"

namespace convoy::test {
namespace {

struct ShardRun {
  std::vector<std::string> samples;  // With their seeds, in the order of the global batches.
  std::string log;
  int64_t damaged = 0;
};

// Five shards of 10 samples, of each compression, which span several blocks and shuffle windows.
class WebDatasetTest : public ::testing::Test {
 protected:
  WebDatasetTest() {
    for (int i = 0; i < 5; ++i) {
      const std::string tar = TarOfNumbers(10 * i, 10, 15'000);
      Store(i, i == 1 ? Gzipped(tar) : i == 3 ? Zstd(tar) : tar);
    }
  }

  void Store(int number, const std::string& bytes) {
    const std::string name = absl::StrCat(number, ".tar");
    WriteFile(folder_ / name, bytes);
    bucket_.Put(name, bytes);
  }

  static WebDataset In(const std::string& folder) {
    return {.patterns = {folder + "/{0..4}.tar"},
            .mixing = {.window_bytes = 100'000, .open_shards = 3}};
  }
  WebDataset OnDisk() const { return In(folder_.path()); }

  ShardRun TrainUpTo(int64_t last_step, int ranks, const WebDataset& data,
                     const std::string& name) {
    using Lines = std::vector<std::string>;
    const auto map = [](std::span<const WebSample> samples) {
      Lines lines;
      for (const WebSample& sample : samples) {
        lines.push_back(absl::StrCat(Describe(sample), " ", sample.seed));
      }
      return lines;
    };
    ShardRun run;
    std::vector<std::map<int64_t, Lines>> steps(ranks);
    const std::vector<RankResult> results = RunRanks(ranks, [&](Job& job) {
      Scaffold scaffold(job);
      const auto input = AddPipeline(scaffold, data, {.global_batch = 6}, map).value();
      const auto keep = [&](Step& step, const Lines& lines) {
        steps[job.rank()][step.number()] = lines;
      };
      const auto train = scaffold.AddTrainOp("keep", keep, input.batch());
      auto session =
          MonitoredTrainingSession(scaffold, {.run_dir = runs_ / name, .last_step = last_step});
      while (!session.value().ShouldStop()) session->Run(train).IgnoreError();
      if (job.is_chief()) run.damaged = input.statistics().damaged_records;
      return session->Close();
    });
    EXPECT_OK(results[0].status);
    run.log = absl::StrJoin(results[0].log, "\n");
    for (const auto& [step, unused] : steps[0]) {
      for (auto& own : steps)
        run.samples.insert(run.samples.end(), own[step].begin(), own[step].end());
    }
    return run;
  }

  TempDirectory folder_;
  TempDirectory runs_;
  S3Server bucket_;
};

TEST_F(WebDatasetTest, ConformsAsAFormat) {
  EXPECT_OK(CheckFormat(OnDisk(), Describe, {.samples = 50, .resumes = 12}));
}

TEST_F(WebDatasetTest, ConformsWhileItSkipsDamage) {
  Store(0, TarOfNumbers(0, 10, 15'000).substr(0, 140'000));
  Store(1, Gzipped(TarOfNumbers(10, 10, 15'000)).substr(0, 100'000));
  std::string zstd = Zstd(TarOfNumbers(30, 20, 15'000));
  zstd.back() ^= 1;
  Store(3, zstd);
  Store(4, Tar({{"a.cls", "1"}, {"b.cls", "2"}, {"b.cls", "3"}, {"c.cls", "4"}}));
  WebDataset data = OnDisk();
  data.skip_damaged = true;
  EXPECT_OK(CheckFormat(data, Describe, {.resumes = 12}));
}

TEST_F(WebDatasetTest, ARunGoesOnExactlyWithOtherRanksAndFromAnotherPlace) {
  const ShardRun straight = TrainUpTo(20, 1, OnDisk(), "straight");
  ASSERT_EQ(straight.samples.size(), 120);
  std::vector<std::string> samples = TrainUpTo(3, 2, In("s3://bucket"), "broken").samples;
  for (const ShardRun& next :
       {TrainUpTo(11, 3, OnDisk(), "broken"), TrainUpTo(20, 1, In("s3://bucket"), "broken")}) {
    samples.insert(samples.end(), next.samples.begin(), next.samples.end());
  }
  EXPECT_EQ(samples, straight.samples);
}

TEST_F(WebDatasetTest, AStoredRunGoesOnWithTheSamplesThatItWouldHaveHad) {
  const WebDataset data{.patterns = {CONVOY_FIXTURES "/colors-*"},
                        .mixing = {.window_bytes = 4000, .open_shards = 2}};
  const auto go_on = [&](const std::string& name) {
    return absl::StrJoin(TrainUpTo(14, 2, data, name).samples, "\n") + "\n";
  };
  CopyStoredRun("webdataset-run-v1", runs_ / "stored", [&](const std::filesystem::path& sample) {
    TrainUpTo(5, 1, data, "new");
    create_directories(sample / "checkpoints");
    copy(runs_ / "new/checkpoints/step-5", sample / "checkpoints/step-5");
    WriteFile(sample / "samples.txt", go_on("new"));
  });
  EXPECT_EQ(go_on("stored"), ReadFile(runs_ / "stored/samples.txt"));
}

TEST_F(WebDatasetTest, AResumeNoticesOtherContentOfTheSameSize) {
  TrainUpTo(3, 1, OnDisk(), "run");
  EXPECT_THAT(TrainUpTo(4, 1, OnDisk(), "run").log, ::testing::Not(::testing::HasSubstr("epoch")));
  Store(2, TarOfNumbers(70, 10, 15'000));
  EXPECT_THAT(TrainUpTo(5, 1, OnDisk(), "run").log, ::testing::HasSubstr("epoch"));
}

TEST_F(WebDatasetTest, APipelineWarnsOfTheDamageThatItSkips) {
  Store(2, TarOfNumbers(20, 10, 15'000).substr(0, 50'000));
  WebDataset data = In("s3://bucket");
  data.skip_damaged = true;
  const ShardRun run = TrainUpTo(7, 1, data, "run");
  EXPECT_EQ(run.damaged, 1);
  EXPECT_THAT(run.log, ::testing::HasSubstr("s3://bucket/2.tar is truncated at offset 50000"));
}

TEST_F(WebDatasetTest, AResumeAsksOnlyForTheRestOfAPlainShard) {
  bucket_.Put("large.tar", TarOfNumbers(0, 100, 15'000));
  const WebDataset data{.patterns = {"s3://bucket/large.tar"}, .mixing = {.window_samples = 6}};
  TrainUpTo(10, 1, data, "run");
  const auto before = std::ssize(bucket_.http().requests());
  TrainUpTo(11, 1, data, "run");
  const auto requests = bucket_.http().requests();
  // The window of step 10 begins at sample 54, and a sample takes 16,896 bytes.
  EXPECT_TRUE(std::any_of(requests.begin() + before, requests.end(), [](const auto& request) {
    return request.Header("range").starts_with("bytes=912384-");
  }));
}

}  // namespace
}  // namespace convoy::test
