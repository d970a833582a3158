#include <atomic>
#include <cmath>

#include "tests/input/pipeline_run.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::HasSubstr;

class PipelineResumeTest : public ::testing::Test {
 protected:
  // 45 records in windows of 8: an epoch has 11 batches.
  PipelineRun Usual(Compression compression = Compression::kNone) const {
    return {.ranks = 2,
            .files = {.patterns = {WriteIds(data_.path(), {9, 14, 3, 0, 19}, compression)},
                      .window_records = 8,
                      .open_files = 2},
            .options = {.global_batch = 4, .seed = 5, .epochs = 2}};
  }

  // Goes on with the run that is in the run directory.
  Trained TrainTo(int64_t last_step, PipelineRun run) const {
    run.training.run_dir = run_dir_.path();
    run.training.last_step = last_step;
    Trained trained = Train(run);
    EXPECT_OK(trained.status);
    return trained;
  }

  TempDirectory data_;
  TempDirectory run_dir_;
};

TEST_F(PipelineResumeTest, TheSavedPositionIsWhatTrainingUsedAndNotWhatWasPrefetched) {
  PipelineRun run = Usual();
  const Trained unbroken = Train(run);
  std::atomic<int> mapped = 0;
  run.on_map = [&](const Ids&) { ++mapped; };
  run.loss = [&](Step& step, const Ids&) {
    EXPECT_TRUE(step.number() != 3 || WaitUntil([&] { return mapped >= 2 * (3 + 4); }));
    return 0.0;
  };
  const Ids first = Joined(TrainTo(3, run).batches);
  EXPECT_EQ(Joined({first, Joined(TrainTo(99, run).batches)}), Joined(unbroken.batches));
}

TEST_F(PipelineResumeTest, ResumesExactlyAfterEveryStepOnAnyNumberOfRanks) {
  PipelineRun run = Usual();
  WriteIds(data_.path(), {9, 14}, Compression::kGzip);
  std::filesystem::resize_file(data_ / "4", (18 * 24) + 20);
  run.files.read.skip_damaged = run.options.keep_short_batch = true;
  run.options.global_batch = 6;
  const Trained unbroken = Train(run);
  ASSERT_EQ(unbroken.batches.size(), 16U);

  Trained resumed;
  for (int step = 1; step <= 17; ++step) {
    run.ranks = 1 + (step % 3);
    const Trained part = TrainTo(step, run);
    resumed.batches.insert(resumed.batches.end(), part.batches.begin(), part.batches.end());
    resumed.seeds.insert(resumed.seeds.end(), part.seeds.begin(), part.seeds.end());
    resumed.statistics = part.statistics;
  }
  EXPECT_EQ(resumed.batches, unbroken.batches);
  EXPECT_EQ(resumed.seeds, unbroken.seeds);
  EXPECT_EQ(resumed.statistics.damaged_records, 2);
  EXPECT_EQ(resumed.statistics.epoch, 2);
}

TEST_F(PipelineResumeTest, AResumeReadsNothingBeforeItsWindow) {
  PipelineRun run = Usual();
  run.ranks = 1;
  run.options.shuffle = false;
  run.options.epochs = 1;
  TrainTo(5, run);
  // The window began with record 16, the eighth of the second file. The files are spoiled once the
  // pipeline has taken their fingerprint.
  run.before_session = [&] {
    WriteFile(data_ / "0", std::string(9 * 24, 'x'));
    WriteFile(data_ / "1", ReadFile(data_ / "1").replace(0, 7 * 24, 7 * 24, 'x'));
  };
  const Ids all = Range(44);
  EXPECT_EQ(Joined(TrainTo(99, run).batches), Ids(all.begin() + 20, all.end()));
}

TEST_F(PipelineResumeTest, OtherContentUnderTheSameNamesAndSizesBeginsANewEpoch) {
  PipelineRun run = Usual();
  run.options.keep_short_batch = true;
  TrainTo(3, run);
  const std::string last = ReadFile(data_ / "4");
  WriteFile(data_ / "4", last.substr(24) + last.substr(0, 24));
  const Trained trained = TrainTo(99, run);
  EXPECT_THAT(trained.log, HasSubstr("other data in files of the same names and sizes"));
  EXPECT_EQ(Sorted(Joined(trained.batches)), Range(45));
}

TEST_F(PipelineResumeTest, MicroStepsGetNewBatchesAndResumeAndRollBackByWholeSteps) {
  PipelineRun run = Usual();
  Ids expected = Joined(Train(run).batches, 0, 21);
  run.ranks = 1;
  run.micro_steps = 3;
  const Ids first = Joined(TrainTo(2, run).batches);
  EXPECT_EQ(first, Ids(expected.begin(), expected.begin() + 24));

  const Ids bad(expected.begin() + 24, expected.begin() + 36);
  expected.erase(expected.begin(), expected.begin() + 36);
  run.training.on_non_finite = OnNonFinite::kRollBack;
  run.training.recovery.backoff = absl::ZeroDuration();
  run.loss = [&](Step&, const Ids& ids) { return ids == bad ? NAN : 0.0; };
  EXPECT_EQ(Joined(TrainTo(99, run).batches), expected);
}

TEST_F(PipelineResumeTest, ARecoveryInTheProcessStartsTheThreadsFromTheCheckpoint) {
  PipelineRun run = Usual(Compression::kZlib);
  const Trained unbroken = Train(run);
  run.training.save_every = {.steps = 5};
  run.training.recovery.backoff = absl::ZeroDuration();
  // Before the first checkpoint, and after one.
  std::array<std::atomic<bool>, 2> has_failed{};
  run.loss = [&](Step& step, const Ids&) {
    const int64_t number = step.number();
    if (step.job().rank() == 1 && (number == 3 || number == 13) &&
        !has_failed[number / 10].exchange(true)) {
      ThrowIfFailed(absl::UnavailableError("a hiccup"));
    }
    return 0.0;
  };
  const Trained recovered = TrainTo(99, run);
  EXPECT_THAT(recovered.log, HasSubstr("Recovering (2 of"));
  EXPECT_EQ(recovered.batches, unbroken.batches);
}

TEST_F(PipelineResumeTest, ARollbackPassesOverTheBadBatch) {
  PipelineRun run = Usual();
  IdBatches expected = Train(run).batches;
  const Ids bad(expected[10].begin(), expected[10].begin() + 2);  // The last of its epoch.
  expected.erase(expected.begin() + 10);
  run.training.save_every = {.steps = 4};
  run.training.on_non_finite = OnNonFinite::kRollBack;
  run.training.recovery.backoff = absl::ZeroDuration();
  run.loss = [&](Step&, const Ids& ids) { return ids == bad ? NAN : 0.0; };
  EXPECT_EQ(TrainTo(99, run).batches, expected);
}

TEST_F(PipelineResumeTest, OwnStreamsResumeExactlyOrOnOtherRanksInANewEpoch) {
  PipelineRun run = Usual();
  run.options.sharding = Sharding::kByFile;
  run.options.epochs.reset();
  run.training.last_step = 10;  // An epoch has 7 steps.
  const Ids unbroken = Joined(Train(run).batches);
  const Ids first = Joined(TrainTo(3, run).batches);
  EXPECT_EQ(Joined({first, Joined(TrainTo(10, run).batches)}), unbroken);

  int64_t step = 10;
  for (const int ranks : {3, 1}) {
    run.ranks = ranks;
    const Trained trained = TrainTo(++step, run);
    EXPECT_EQ(trained.statistics.epoch, step - 9);
    EXPECT_THAT(trained.log, HasSubstr("another number of streams, so a new epoch begins"));
  }
}

TEST_F(PipelineResumeTest, OtherOptionsOrDataGetAWarning) {
  PipelineRun run = Usual();
  const Ids unbroken = Joined(Train(run).batches);
  TrainTo(3, run);
  run.options.global_batch = 5;
  run.options.seed = 6;
  Trained trained = TrainTo(4, run);
  EXPECT_EQ(Joined(trained.batches), Ids(unbroken.begin() + 12, unbroken.begin() + 17));
  EXPECT_THAT(trained.log, HasSubstr("keeps its saved seed, 5"));
  EXPECT_THAT(trained.log, HasSubstr("a global batch of 4 and now has 5"));

  WriteIds(data_.path(), {2});
  trained = TrainTo(5, run);
  EXPECT_EQ(trained.statistics.epoch, 1);
  EXPECT_THAT(trained.log, HasSubstr("saved with other data"));
}

TEST_F(PipelineResumeTest, AFinishedRunGoesOnWithMoreEpochsAndMovedData) {
  PipelineRun run = Usual();
  const IdBatches unbroken = Train(run).batches;
  run.options.epochs = 1;
  TrainTo(99, run);
  EXPECT_TRUE(TrainTo(99, run).batches.empty());

  const TempDirectory elsewhere;
  std::filesystem::copy(data_.path(), elsewhere.path());
  run.files.patterns = {elsewhere / "*"};
  run.options.epochs = 2;
  EXPECT_EQ(Joined(TrainTo(99, run).batches), Joined(unbroken, 11));
}

}  // namespace
}  // namespace convoy::test
