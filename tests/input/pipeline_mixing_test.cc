// How well a pipeline mixes files that are sorted, and that it reaches all of their records.
#include <algorithm>
#include <set>
#include <sstream>

#include "absl/strings/str_join.h"
#include "tests/input/pipeline_run.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/stored_runs.h"

namespace convoy::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// The ids up to `size` are ten classes, one after the other, and so are the next as many.
double ClassesInABatch(const IdBatches& batches, int64_t size) {
  size_t sum = 0;
  for (const Ids& batch : batches) {
    std::set<int64_t> classes;
    for (const int64_t id : batch) classes.insert((id % size) * 10 / size);
    sum += classes.size();
  }
  return static_cast<double>(sum) / static_cast<double>(batches.size());
}

class PipelineMixingTest : public ::testing::Test {
 protected:
  Trained TrainTo(int64_t last_step, PipelineRun run) const {
    run.training.run_dir = folder_ / "run";
    run.training.last_step = last_step;
    Trained trained = Train(run);
    EXPECT_OK(trained.status);
    return trained;
  }

  TempDirectory data_;
  TempDirectory folder_;
};

TEST_F(PipelineMixingTest, AMillionSortedRecordsInOneFileAreMixedByDefault) {
  const Trained trained = TrainTo(
      20, {.files = {{WriteIds(data_.path(), {1'000'000})}}, .options = {.global_batch = 128}});
  EXPECT_GT(ClassesInABatch(trained.batches, 1'000'000), 9.5);
}

TEST_F(PipelineMixingTest, SortedFilesOfAnyNumberAreMixedAllThroughAnEpochThatHasEachRecordOnce) {
  const std::vector<std::pair<std::vector<int>, Compression>> cases = {
      {{20'000}, Compression::kGzip},
      {{100, 18'000, 0, 1900}, Compression::kNone},
      {std::vector(10, 2000), Compression::kZlib},
      {std::vector(200, 100), Compression::kNone}};
  for (const auto& [counts, compression] : cases) {
    SCOPED_TRACE(counts.size());
    const TempDirectory data;
    const Trained trained =
        Train({.files = {.patterns = {WriteIds(data.path(), counts, compression)},
                         .window_records = 1000},
               .options = {.global_batch = 125, .epochs = 1}});
    EXPECT_OK(trained.status);
    EXPECT_TRUE(Sorted(Joined(trained.batches)) == Range(20'000));
    EXPECT_GT(ClassesInABatch(trained.batches, 20'000), 9.5);
    EXPECT_GT(ClassesInABatch({trained.batches.back()}, 20'000), 7);
  }
}

TEST_F(PipelineMixingTest, FilesThatAreEachSortedAreMixedAndResumeExactly) {
  // Few files are cut into several pieces, and of many only some are cut, in two.
  for (const auto& [files, compression] :
       {std::pair(20, Compression::kNone), std::pair(70, Compression::kNone),
        std::pair(70, Compression::kGzip)}) {
    SCOPED_TRACE(files);
    const TempDirectory data;
    std::filesystem::remove_all(folder_ / "run");
    const PipelineRun run{
        .files = {.patterns = {WriteIds(data.path(), std::vector(files, 500), compression)},
                  .window_records = 200,
                  .open_files = 16},
        .options = {.global_batch = 100, .epochs = 1}};
    IdBatches batches = TrainTo(3, run).batches;
    EXPECT_GT(ClassesInABatch(batches, 500), 7);
    std::ranges::copy(TrainTo(999, run).batches, std::back_inserter(batches));
    EXPECT_GT(ClassesInABatch(batches, 500), 7);
    EXPECT_TRUE(Sorted(Joined(batches)) == Range(files * 500));
  }
}

TEST_F(PipelineMixingTest, FilesThatAreReadInPiecesResumeExactlyOnAnyNumberOfRanks) {
  WriteIds(data_.path(), {700, 500});
  PipelineRun run{.files = {.patterns = {WriteIds(data_.path(), {700}, Compression::kGzip)},
                            .window_records = 100,
                            .open_files = 3},
                  .options = {.global_batch = 60, .epochs = 2}};
  const Trained unbroken = Train(run);
  EXPECT_EQ(Sorted(Joined(unbroken.batches, 20)), Range(1200));
  IdBatches batches;
  std::vector<uint64_t> seeds;
  for (const int step : {1, 7, 19, 20, 21, 33, 40}) {
    run.ranks = 1 + (step % 3);
    const Trained part = TrainTo(step, run);
    batches.insert(batches.end(), part.batches.begin(), part.batches.end());
    seeds.insert(seeds.end(), part.seeds.begin(), part.seeds.end());
  }
  EXPECT_EQ(batches, unbroken.batches);
  EXPECT_EQ(seeds, unbroken.seeds);
}

TEST_F(PipelineMixingTest, RecordsInsideRecordsAndDamageDoNotMisplaceAPiece) {
  WriteIds(data_.path(), {3});
  const std::string inner = ReadFile(data_ / "0");
  RecordWriter writer = RecordWriter::Create(data_ / "0").value();
  for (int id = 1000; id < 2000; ++id)
    ThrowIfFailed(writer.Write(std::to_string(id) + " " + inner));
  ThrowIfFailed(writer.Close());
  std::string bytes = ReadFile(data_ / "0");
  bytes[(bytes.size() / 2) + 12] ^= 1;  // In record 500.
  WriteFile(data_ / "0", bytes);

  const Trained trained = Train(
      {.files = {.patterns = {data_ / "0"}, .read = {.skip_damaged = true}, .window_records = 100},
       .options = {.global_batch = 111, .epochs = 1}});
  Ids expected = Range(2000);
  std::erase_if(expected, [](int64_t id) { return id < 1000 || id == 1500; });
  EXPECT_EQ(Sorted(Joined(trained.batches)), expected);
  EXPECT_EQ(trained.statistics.damaged_records, 1);
}

TEST_F(PipelineMixingTest, AFileThatShrinksDuringTheRunIsAnError) {
  PipelineRun run{.files = {.patterns = {WriteIds(data_.path(), {1000})},
                            .window_records = 10,
                            .open_files = 2},
                  .options = {.global_batch = 10, .epochs = 2}};
  run.loss = [&](Step& step, const Ids&) {
    if (step.number() == 1) std::filesystem::resize_file(data_ / "0", 990 * 24);
    return 0.0;
  };
  EXPECT_THAT(Train(run).status, FailsWith(absl::StatusCode::kDataLoss, "has shrunk"));
}

TEST_F(PipelineMixingTest, ALongStreamIsTrainedOnToItsEndAndResumesExactly) {
  for (const bool shuffle : {false, true}) {
    std::filesystem::remove_all(folder_ / "run");
    PipelineRun run{
        .ranks = 2,
        .files = {.patterns = {WriteIds(data_.path(), {20, 70})}, .window_records = 8},
        .options = {
            .global_batch = 10, .shuffle = shuffle, .epochs = 5, .sharding = Sharding::kByFile}};
    const Trained unbroken = Train(run);
    ASSERT_EQ(unbroken.batches.size(), 20U);
    const Ids ids = Joined(unbroken.batches, 0, 14);
    EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), 90U);
    EXPECT_EQ(unbroken.statistics.unused_samples, 5 * 50);

    IdBatches batches;
    Trained part;
    for (const int step : {3, 4, 5, 13, 14, 15, 16, 99}) {
      part = TrainTo(step, run);
      batches.insert(batches.end(), part.batches.begin(), part.batches.end());
    }
    EXPECT_EQ(batches, unbroken.batches);
    EXPECT_EQ(part.statistics.unused_samples, 5 * 50);
  }
}

// Each sample stopped after step 7 of 50, and has the ids that it had trained on in a file. Version
// 1 read whole files, 16 at a time. The program here must stay as it is, since it wrote the
// samples.
TEST_F(PipelineMixingTest, StoredRunsFinishTheirEpochWithEachRecordOnceAndThenMixWell) {
  std::vector<int> counts(40, 50);
  counts[0] = counts[1] = 1550;
  const std::string files = WriteIds(data_.path(), counts);
  for (const std::string name :
       {"records-run-v1", "dealt-records-run-v1", "records-run-v2", "dealt-records-run-v2"}) {
    SCOPED_TRACE(name);
    PipelineRun run{.ranks = 2,
                    .files = {.patterns = {files}, .window_records = 200},
                    .options = {.global_batch = 100}};
    if (name.starts_with("dealt")) {
      run.files.patterns = {data_ / "?", data_ / "??"};
      run.options.sharding = Sharding::kByFile;
    }
    std::filesystem::remove_all(folder_ / "run");
    CopyStoredRun(name, folder_ / "run", [&](const std::filesystem::path& sample) {
      PipelineRun first = run;
      first.training = {.run_dir = sample, .last_step = 7};
      WriteFile(sample / "ids.txt", absl::StrJoin(Joined(Train(first).batches), " ") + "\n");
    });
    Ids ids;
    std::istringstream stored(ReadFile(folder_ / "run/ids.txt"));
    for (int64_t id = 0; stored >> id;) ids.push_back(id);

    for (const int step : {20, 50}) {
      const Trained trained = TrainTo(step, run);
      EXPECT_THAT(trained.log, Not(HasSubstr("other data")));
      ids = Joined({ids, Joined(trained.batches)});
    }
    EXPECT_TRUE(Sorted(ids) == Range(5000));
    const IdBatches next_epoch = TrainTo(100, run).batches;
    EXPECT_TRUE(Sorted(Joined(next_epoch)) == Range(5000));
    EXPECT_GT(ClassesInABatch(next_epoch, 5000), 9);
  }
}

}  // namespace
}  // namespace convoy::test
