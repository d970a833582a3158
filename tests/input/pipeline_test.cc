#include "convoy/input/pipeline.h"

#include <malloc.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <fstream>
#include <set>
#include <stdexcept>

#include "convoy/input/sampler.h"
#include "tests/input/pipeline_run.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class PipelineTest : public ::testing::Test {
 protected:
  // 60 records in windows of 16.
  PipelineRun Usual() const {
    return {.files = {.patterns = {WriteIds(data_.path(), {20, 0, 7, 13, 20})},
                      .window_records = 16,
                      .open_files = 2},
            .options = {.global_batch = 6, .seed = 3, .epochs = 3}};
  }

  TempDirectory data_;
};

TEST_F(PipelineTest, EachEpochIsANewOrderThatTheRanksShareAndTheSeedRepeats) {
  PipelineRun run = Usual();
  run.ranks = 2;
  const Trained trained = Train(run);
  EXPECT_OK(trained.status);
  ASSERT_EQ(trained.batches.size(), 30U);
  std::set<Ids> orders = {Range(60)};
  for (const int first : {0, 10, 20}) {
    EXPECT_EQ(Sorted(Joined(trained.batches, first, 10)), Range(60));
    EXPECT_TRUE(orders.insert(Joined(trained.batches, first, 10)).second);
  }
  EXPECT_EQ(std::set(trained.seeds.begin(), trained.seeds.end()).size(), 180U);
  EXPECT_EQ(Train(run).batches, trained.batches);
  ++run.options.seed;
  EXPECT_NE(Train(run).batches, trained.batches);
}

TEST_F(PipelineTest, NeitherRanksNorThreadsChangeTheOrderOrTheSeeds) {
  PipelineRun run = Usual();
  const Trained alone = Train(run);
  std::atomic<size_t> mapped;
  run.on_map = [&](const Ids& ids) {
    mapped += ids.size();
    if (!ids.empty() && ids[0] % 3 == 0) std::this_thread::yield();
  };
  // Seven ranks are more than the files, and leave one without a sample.
  for (const auto& [ranks, threads] : {std::pair(1, 1), std::pair(4, 5), std::pair(7, 2)}) {
    run.ranks = ranks;
    run.options.threads = run.options.prefetch = threads;
    mapped = 0;
    const Trained trained = Train(run);
    EXPECT_EQ(trained.batches, alone.batches);
    EXPECT_EQ(trained.seeds, alone.seeds);
    EXPECT_EQ(mapped, 180U);  // Each rank maps only its share.
  }
}

TEST_F(PipelineTest, IsTheOrderThatCheckpointsReferTo) {
  const Trained trained = Train(Usual());
  EXPECT_THAT(trained.batches.at(14), ElementsAre(48, 11, 49, 12, 53, 55));
  EXPECT_EQ(trained.seeds.at(0), 2762290299084637091U);
}

TEST_F(PipelineTest, AShortLastBatchIsReportedOrKept) {
  PipelineRun run{.ranks = 2,
                  .files = {.patterns = {WriteIds(data_.path(), {3, 4})}, .window_records = 2},
                  .options = {.global_batch = 3, .shuffle = false, .epochs = 2}};
  const Trained dropped = Train(run);
  EXPECT_EQ(dropped.batches, (IdBatches{{0, 1, 2}, {3, 4, 5}, {0, 1, 2}, {3, 4, 5}}));
  EXPECT_EQ(dropped.statistics.unused_samples, 2);
  EXPECT_THAT(dropped.log, HasSubstr("'input' leaves 1 sample of epoch 0 unused"));
  run.options.keep_short_batch = true;
  EXPECT_EQ(Train(run).batches, (IdBatches{{0, 1, 2}, {3, 4, 5}, {6}, {0, 1, 2}, {3, 4, 5}, {6}}));
}

TEST_F(PipelineTest, StreamsOfDifferentLengthsEndEachEpochTogether) {
  PipelineRun run{.ranks = 3,
                  .files = {.patterns = {WriteIds(data_.path(), {40, 7, 10})}, .window_records = 4},
                  .options = {.global_batch = 6, .shuffle = false, .epochs = 2}};
  // The longer streams go on in the second epoch from where they were.
  const IdBatches expected = {{0, 1, 40, 41, 47, 48}, {2, 3, 42, 43, 49, 50},
                              {4, 5, 44, 45, 51, 52}, {6, 7, 40, 41, 53, 54},
                              {8, 9, 42, 43, 55, 56}, {10, 11, 44, 45, 47, 48}};
  for (const Sharding sharding : {Sharding::kByFile, Sharding::kOwnStream}) {
    run.options.sharding = sharding;
    if (sharding == Sharding::kOwnStream) {
      run.own_files = [&](int rank) { return RecordFiles{{data_ / std::to_string(rank)}}; };
    }
    const Trained trained = Train(run);
    EXPECT_OK(trained.status);
    EXPECT_EQ(trained.batches, expected);
    EXPECT_EQ(trained.statistics.unused_samples, 2 * 39);
    EXPECT_THAT(trained.log, HasSubstr("leaves 39 samples of epoch 0 unused: rank 1 has run out, "
                                       "and rank 0 has 34 left"));
  }
}

TEST_F(PipelineTest, AnExceptionInAThreadFailsTheStepThatNeedsItsBatch) {
  PipelineRun run = Usual();
  run.ranks = 2;
  run.options.shuffle = false;
  run.on_map = [](const Ids& ids) {
    if (ids[0] == 21) throw std::out_of_range("no such pixel");
  };
  const absl::Status status = Train(run).status;
  EXPECT_THAT(status, FailsWith(StatusCode::kUnknown, "step 4, op 'input': no such pixel"));
  EXPECT_THAT(status, FailsWith(StatusCode::kUnknown, "rank 1"));
  run.training.last_step = 3;
  EXPECT_OK(Train(run).status);
}

TEST_F(PipelineTest, AnEndOfInputInTheMapIsNoEndOfTheData) {
  PipelineRun run = Usual();
  run.on_map = [](const Ids&) { ThrowIfFailed(EndOfInput()); };
  EXPECT_THAT(Train(run).status, FailsWith(StatusCode::kOutOfRange, "The map came to an end"));
}

TEST_F(PipelineTest, FilesAreNotDealtOutIfARankLacksOne) {
  PipelineRun run = Usual();
  run.ranks = 2;
  run.options.sharding = Sharding::kByFile;
  // Both would read files 2 and 4, and neither file 3.
  run.own_files = [&](int rank) { return RecordFiles{{data_ / (rank == 0 ? "*" : "[1-4]")}}; };
  EXPECT_THAT(Train(run).status,
              FailsWith(StatusCode::kFailedPrecondition, "give 'input' different data"));
}

TEST_F(PipelineTest, RanksWhoseCopiesOfAFileDifferAreRefused) {
  PipelineRun run = Usual();
  const TempDirectory stale;
  WriteIds(stale.path(), {20, 0, 7, 13, 20});
  WriteFile(stale / "4", ReadFile(stale / "0"));
  run.ranks = 2;
  run.own_files = [&](int rank) { return RecordFiles{{rank == 0 ? data_ / "*" : stale / "*"}}; };
  EXPECT_THAT(Train(run).status,
              FailsWith(StatusCode::kFailedPrecondition, "give 'input' different data"));
}

TEST_F(PipelineTest, DamageFailsTheRunOrIsSkippedAndCounted) {
  PipelineRun run = Usual();
  run.ranks = 2;
  run.options.keep_short_batch = true;
  std::filesystem::resize_file(data_ / "4", (19 * 24) + 5);
  const std::string place = (data_ / "4").string() + " is truncated at offset 456";
  EXPECT_THAT(Train(run).status, FailsWith(StatusCode::kDataLoss, place));

  run.files.read.skip_damaged = true;
  const Trained trained = Train(run);
  EXPECT_OK(trained.status);
  EXPECT_EQ(Sorted(Joined(trained.batches, 0, 10)), Range(59));
  EXPECT_EQ(trained.statistics.damaged_records, 3);
  EXPECT_THAT(trained.log, HasSubstr(place));
}

TEST_F(PipelineTest, MistakesAreRefusedAndNeverHang) {
  const PipelineRun usual = Usual();
  const auto outcome = [&](const std::function<void(PipelineRun&)>& change) {
    PipelineRun run = usual;
    run.ranks = 2;
    run.options.epochs.reset();
    change(run);
    return Train(run).status;
  };
  EXPECT_THAT(outcome([](PipelineRun& run) { run.options.global_batch = 61; }),
              FailsWith(StatusCode::kInvalidArgument, "has 60 samples, too few for one batch"));
  EXPECT_THAT(outcome([](PipelineRun& run) { run.options.threads = 0; }),
              FailsWith(StatusCode::kInvalidArgument, "Pipeline 'input': threads is 0"));
  EXPECT_THAT(outcome([&](PipelineRun& run) {
                run.files.patterns = {data_ / "0"};
                run.options.sharding = Sharding::kByFile;
              }),
              FailsWith(StatusCode::kInvalidArgument, "fewer files (1) than ranks (2)"));
  const auto one_file_each = [&](int rank) { return RecordFiles{{data_ / std::to_string(rank)}}; };
  EXPECT_THAT(outcome([&](PipelineRun& run) { run.own_files = one_file_each; }),
              FailsWith(StatusCode::kFailedPrecondition, "Ranks 0 and 1 give 'input' different"));
  EXPECT_THAT(outcome([&](PipelineRun& run) {
                run.own_files = one_file_each;
                run.options.sharding = Sharding::kOwnStream;
              }),
              FailsWith(StatusCode::kInvalidArgument, "This rank's stream has 0 samples"));
}

Ids IndicesOf(std::span<const Indices::Sample> samples) {
  Ids ids;
  for (const Indices::Sample& sample : samples) ids.push_back(sample.index);
  return ids;
}

TEST(IndexPipelineTest, GivesWhatASamplerGives) {
  ExpectOnRanks(2, [](Job& job) {
    Scaffold scaffold(job);
    Sampler sampler = Sampler::Create(scaffold, {.size = 23, .global_batch = 5, .seed = 9}).value();
    const auto input =
        AddPipeline(scaffold, Indices{23}, {.global_batch = 5, .seed = 9}, IndicesOf).value();
    const auto compare = [&](Step& step, const Ids& ids) {
      EXPECT_EQ(input.statistics().epoch, sampler.epoch());
      EXPECT_TRUE(std::ranges::equal(ids, sampler.Batch(step)));
    };
    const auto train = scaffold.AddTrainOp("train", compare, input.batch());
    // The second session goes on from what the first has used, not from what it has prefetched.
    for (int sessions = 0; sessions < 2; ++sessions) {
      const auto session = CoordinatedSession::Create(scaffold).value();
      for (int i = 0; i < 6; ++i) EXPECT_OK(session->Run(train));
      EXPECT_OK(session->Close());
    }
  });
}

TEST(IndexPipelineTest, RanksWhoseOptionsDifferAreRefused) {
  const Sharding own = Sharding::kOwnStream;
  const std::vector<std::array<PipelineOptions, 2>> pairs = {
      {{{.global_batch = 4}, {.global_batch = 4, .keep_short_batch = true}}},
      {{{.global_batch = 4, .epochs = 1}, {.global_batch = 4}}},
      {{{.global_batch = 4, .sharding = own}, {.global_batch = 6, .sharding = own}}}};
  for (const auto& options : pairs) {
    const std::vector<RankResult> results = RunRanks(2, [&](Job& job) {
      Scaffold scaffold(job);
      AddPipeline(scaffold, Indices{9}, options[job.rank()], IndicesOf).value();
      return CoordinatedSession::Create(scaffold).status();
    });
    EXPECT_THAT(results[0].status,
                FailsWith(StatusCode::kFailedPrecondition, "give 'input' different options"));
  }
}

TEST(IndexPipelineTest, ASessionWithoutThreadsSaysSo) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  const auto input = AddPipeline(scaffold, Indices{9}, {.global_batch = 1}, IndicesOf).value();
  const auto train = scaffold.AddTrainOp("train", [](const Ids&) {}, input.batch());
  EXPECT_THAT(Session::Create(scaffold)->Run(train).status(),
              FailsWith(StatusCode::kFailedPrecondition, "Its threads do not run"));
}

TEST_F(PipelineTest, AStopWakesThreadsThatWaitOnFullAndEmptyQueues) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  std::atomic<int> mapped = 0;
  const auto count = [&](auto /*samples*/) { return ++mapped; };
  // Nobody takes its batches, so its queues fill.
  const PipelineOptions narrow{.global_batch = 1, .threads = 1, .prefetch = 1, .name = "full"};
  AddPipeline(scaffold, Indices{100}, narrow, count).value();
  // Its file becomes a pipe that gives nothing, so its queues stay empty.
  const std::string file = data_ / "0";
  const RecordFiles read_once{.patterns = {WriteIds(data_.path(), {1})}, .open_files = 1};
  AddPipeline(scaffold, read_once, {.global_batch = 1}, count).value();
  std::filesystem::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);

  const auto session =
      CoordinatedSession::Create(scaffold, {.grace_period = absl::Seconds(30)}).value();
  std::ofstream pipe(file);  // Opens once the reader has.
  ASSERT_TRUE(WaitUntil([&] { return mapped == 2; }));
  session->coordinator().OnStop([&](const absl::Status&) { pipe.close(); });
  EXPECT_OK(session->Close());  // It would name a thread that still runs.
  EXPECT_EQ(mapped, 2);
}

TEST_F(PipelineTest, MemoryIsFlatAtTenTimesTheData) {
  const auto allocated = [] {
    const struct mallinfo2 info = mallinfo2();
    return static_cast<int64_t>(info.uordblks + info.hblkhd);
  };
  const std::string probe(8 << 20, ' ');
  if (allocated() < std::ssize(probe)) GTEST_SKIP() << "A sanitizer's malloc keeps no count.";
  const auto peak = [&](int records) {
    PipelineRun run{
        .files = {.patterns = {data_ / "large"}, .window_bytes = 1 << 20, .open_files = 2},
        .options = {.global_batch = 10, .epochs = 1}};
    RecordWriter writer = RecordWriter::Create(data_ / "large", Compression::kGzip).value();
    for (int i = 0; i < records; ++i) ThrowIfFailed(writer.Write("1" + std::string(10'000, ' ')));
    ThrowIfFailed(writer.Close());
    const int64_t before = allocated();
    int64_t most = 0;
    run.loss = [&](Step&, const Ids&) {
      most = std::max(most, allocated() - before);
      return 0.0;
    };
    EXPECT_EQ(std::ssize(Train(run).batches), records / 10);
    return most;
  };
  const int64_t small = peak(500);
  EXPECT_GT(small, 1 << 20);
  EXPECT_LT(peak(5000), small + (3 << 19));  // One more window may be under way.
}

}  // namespace
}  // namespace convoy::test
