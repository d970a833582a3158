#include "tests/input/pipeline_run.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "convoy/testing/ranks.h"
#include "gtest/gtest.h"

namespace convoy::test {
namespace {

struct Batch {
  Ids ids;
  std::vector<uint64_t> seeds;
};

absl::Status TrainOnRank(Job& job, const PipelineRun& run, std::map<int64_t, Batch>& steps,
                         Trained& trained) {
  const auto map = [&](std::span<const Record> records) {
    Batch batch;
    for (const Record& record : records) {
      batch.ids.push_back(std::stoll(std::string(record.bytes)));
      batch.seeds.push_back(record.seed);
    }
    if (run.on_map) run.on_map(batch.ids);
    return batch;
  };
  Scaffold scaffold(job);
  const RecordFiles files = run.own_files ? run.own_files(job.rank()) : run.files;
  const auto input = AddPipeline(scaffold, files, run.options, map).value();
  const auto train_on = [&](Step& step, Batch batch) {
    EXPECT_EQ(step.samples(), static_cast<double>(batch.ids.size()));
    for (int i = 1; i < run.micro_steps; ++i) {
      batch.ids = Joined({batch.ids, input.Next(step).value().ids});
    }
    steps[step.number()] = batch;
    return run.loss ? run.loss(step, batch.ids) : 0.0;
  };
  const auto train = scaffold.AddTrainOp("loss", train_on, input.batch());
  TrainingOptions training = run.training;
  training.sinks = Sinks();
  training.show_progress = training.name_stragglers = false;
  if (run.before_session) run.before_session();
  auto session = MonitoredTrainingSession(scaffold, training).value();
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  steps.erase(steps.upper_bound(session.global_step()), steps.end());
  if (job.is_chief()) trained.statistics = input.statistics();
  return session.Close();
}

}  // namespace

std::string WriteIds(const std::filesystem::path& folder, const std::vector<int>& counts,
                     Compression compression) {
  int id = 0;
  for (size_t file = 0; file < counts.size(); ++file) {
    auto writer = RecordWriter::Create(folder / std::to_string(file), compression).value();
    for (int i = 0; i < counts[file]; ++i)
      ThrowIfFailed(writer.Write(absl::StrFormat("%08d", id++)));
    ThrowIfFailed(writer.Close());
  }
  return folder / "*";
}

Trained Train(const PipelineRun& run) {
  Trained trained;
  std::vector<std::map<int64_t, Batch>> steps(run.ranks);
  const std::vector<RankResult> results = RunRanks(
      run.ranks, [&](Job& job) { return TrainOnRank(job, run, steps[job.rank()], trained); });
  trained.status = results[0].status;
  trained.log = absl::StrJoin(results[0].log, "\n");
  for (int rank = 0; rank < run.ranks; ++rank) {
    EXPECT_EQ(results[rank].exit_code, results[0].exit_code);
    EXPECT_TRUE(!trained.status.ok() || steps[rank].size() == steps[0].size());
  }
  for (const auto& [step, unused] : steps[0]) {
    Ids& ids = trained.batches.emplace_back();
    for (auto& of_rank : steps) {
      const Batch share = of_rank[step];
      ids.insert(ids.end(), share.ids.begin(), share.ids.end());
      trained.seeds.insert(trained.seeds.end(), share.seeds.begin(), share.seeds.end());
    }
  }
  return trained;
}

Ids Joined(const IdBatches& batches, size_t first, size_t count) {
  Ids ids;
  for (size_t i = first; i < batches.size() && i - first < count; ++i) {
    ids.insert(ids.end(), batches[i].begin(), batches[i].end());
  }
  return ids;
}

Ids Sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

Ids Range(int64_t size) {
  Ids ids(size);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

}  // namespace convoy::test
