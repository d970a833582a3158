// Training on any input format, with ranks as threads, to see which samples each step gets.
#pragma once

#include <cmath>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/pipeline.h"
#include "convoy/testing/ranks.h"

namespace convoy::test {

using Texts = std::vector<std::string>;

struct FormatRun {
  int ranks = 1;
  PipelineOptions options;
  TrainingOptions training;
  int64_t bad_step = 0;  // The step whose loss is NaN at the first try.
};

struct FormatResult {
  std::map<int64_t, Texts> batches;  // By step, of all ranks together.
  absl::Status status;
  std::string log;
};

// `describe` turns a sample into text.
template <typename Format, typename Describe>
FormatResult TrainOn(const Format& format, const Describe& describe, const FormatRun& run) {
  std::vector<std::map<int64_t, Texts>> steps(run.ranks);
  const std::vector<RankResult> ranks = RunRanks(run.ranks, [&](Job& job) {
    const auto map = [&](std::span<const typename Format::Sample> samples) {
      Texts texts;
      for (const auto& sample : samples) texts.emplace_back(describe(sample));
      return texts;
    };
    Scaffold scaffold(job);
    const auto input = AddPipeline(scaffold, format, run.options, map).value();
    const auto note = [&](Step& step, const Texts& batch) {
      steps[job.rank()][step.number()] = batch;
      return step.number() == run.bad_step && step.batches_to_skip() == 0 ? NAN : 0.0;
    };
    const auto train = scaffold.AddTrainOp("loss", note, input.batch());
    TrainingOptions training = run.training;
    training.sinks = Sinks();
    training.show_progress = training.name_stragglers = false;
    return Train(scaffold, train, training);
  });
  FormatResult result{.status = ranks[0].status, .log = absl::StrJoin(ranks[0].log, "\n")};
  for (const std::map<int64_t, Texts>& of_rank : steps) {
    for (const auto& [step, share] : of_rank) {
      result.batches[step].insert(result.batches[step].end(), share.begin(), share.end());
    }
  }
  return result;
}

}  // namespace convoy::test
