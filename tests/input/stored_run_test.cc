// Resumes tests/fixtures/run-v1, which has every state that convoy saves without libtorch. The
// program here must stay as it is, since it is the one that wrote the sample.
#include <array>
#include <cmath>
#include <filesystem>

#include "control/internal/run_status.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/input/sampler.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "core/internal/failure.h"
#include "tests/input/pipeline_run.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"
#include "tests/support/stored_runs.h"

namespace convoy::test {
namespace {

// Its weights depend on every sample and seed that it has been given, and in which step.
void TrainStoredRunOn(Job& job, const std::string& records, TrainingOptions options) {
  Scaffold scaffold(job);
  std::array<std::array<float, 40>, 2> weights{};
  std::array<std::array<float, 40>, 2> gradients{};
  auto sgd = ShardedOptimizer::Create(scaffold, {{"w", weights[0], gradients[0]}},
                                      {.rule = SgdRule{.momentum = 0.9}})
                 .value();
  auto adam =
      ShardedOptimizer::Create(
          scaffold, {{"w", weights[1], gradients[1]}},
          {.model_name = "second", .optimizer_name = "adam", .rule = AdamRule{.amsgrad = true}})
          .value();
  auto sampler = Sampler::Create(scaffold, {.size = 30, .global_batch = 4, .seed = 1}).value();

  const auto sum_records = [](std::span<const Record> batch) {
    uint64_t sum = 0;
    for (const Record& record : batch) sum += std::stoull(std::string(record.bytes)) + record.seed;
    return sum;
  };
  const auto sum_indices = [](std::span<const Indices::Sample> batch) {
    uint64_t sum = 0;
    for (const Indices::Sample& sample : batch) sum += sample.index + sample.seed;
    return sum;
  };
  const RecordFiles files{.patterns = {records}, .window_records = 7, .open_files = 2};
  const auto shared = AddPipeline(scaffold, files, {.global_batch = 4}, sum_records).value();
  const auto dealt =
      AddPipeline(scaffold, files,
                  {.global_batch = 4, .sharding = Sharding::kByFile, .name = "dealt"}, sum_records)
          .value();
  const auto indices =
      AddPipeline(scaffold, Indices{30}, {.global_batch = 4, .name = "indices"}, sum_indices)
          .value();

  const auto learn = [&](Step& step, uint64_t a, uint64_t b, uint64_t c) {
    uint64_t sum = a + b + c;
    for (const int64_t index : sampler.Batch(step)) sum += index;
    for (size_t i = 0; i < gradients[0].size(); ++i) {
      gradients[0][i] = gradients[1][i] = std::sin(static_cast<float>((sum % 1000) + i));
    }
    sgd.Update(step);
    adam.Update(step);
    const bool is_bad = step.number() % 4 == 2 && step.batches_to_skip() == 0;
    return is_bad ? NAN : static_cast<double>(step.number());  // So the first is the best.
  };
  const auto train =
      scaffold.AddTrainOp("loss", learn, shared.batch(), dealt.batch(), indices.batch());
  options.keep_best = KeepBest{.metric = "loss", .every = {.steps = 1}};
  options.summary_every = {.steps = 2};
  options.hooks = {EarlyStoppingHook({.metric = "loss", .patience = 99, .every = {.steps = 1}})};
  options.on_non_finite = OnNonFinite::kRollBack;
  options.guard.spike_deviations = 50;
  EXPECT_OK(Train(scaffold, train, options));
}

TEST(StoredRunTest, OfVersion1GoesOnAsIfItHadNeverStopped) {
  const TempDirectory folder;
  const TempDirectory data;
  const std::string records = WriteIds(data.path(), {9, 8, 7, 6});
  const auto train_until = [&](int64_t last_step, const std::filesystem::path& run_dir) {
    ExpectOnRanks(2, [&](Job& job) {
      TrainStoredRunOn(job, records, {.run_dir = run_dir, .last_step = last_step});
    });
  };
  const auto run = folder / "resumed";
  CopyStoredRun("run-v1", run, [&](const auto& sample) { train_until(4, sample); });

  // Ranks that are threads keep no status, so this one is of a job that lost a rank to SIGKILL.
  const RunStatus status = ReadRunStatus(run).value();
  EXPECT_EQ(status.state, RunStatus::State::kFinished);
  EXPECT_EQ(status.step, 3000);
  EXPECT_EQ(status.attempts, 2);
  ASSERT_EQ(status.failures.size(), 1);
  EXPECT_EQ(status.failures.front().verdict.kind, Failure::Kind::kCrash);
  EXPECT_EQ(status.failures.front().verdict.rank, 1);
  for (const auto& sink : {JsonLinesSink(run / "metrics.jsonl"), TensorBoardSink(run)}) {
    const Sink::Held held = sink->LastUpTo(3).value();
    EXPECT_EQ(held.step, 2);
    EXPECT_THAT(held.names, ::testing::Contains("loss"));
  }

  train_until(9, run);
  train_until(9, folder / "straight");
  ExpectSameState(run, folder / "straight");
  EXPECT_THAT(ReadFile(run / "rollbacks.txt"), ::testing::MatchesRegex("2 [^\n]*\n6 [^\n]*\n"));
  EXPECT_OK(OpenTensorSource(run, /*step=*/1));  // The best.
}

}  // namespace
}  // namespace convoy::test
