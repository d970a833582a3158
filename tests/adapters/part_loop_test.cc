// The loop over a step's parts: what it computes, and the slips in its use that it refuses.
#include <ATen/Functions.h>
#include <ATen/Parallel.h>
#include <torch/optim/sgd.h>

#include <vector>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/pipeline.h"
#include "convoy/input/sampler.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

// Its loss is the weight times the mean of the samples' indices, and an update subtracts that mean.
struct PartLearner {
  PartLearner(Job& job, int parts)
      : scaffold(job, {.parts = parts}),
        replica(DataParallel::Create(scaffold, {{{"w", weight}}}, sgd).value()),
        sampler(
            Sampler::Create(scaffold, {.size = 11, .global_batch = 11, .shuffle = false}).value()) {
  }

  at::Tensor LossOf(std::span<const int64_t> indices) const {
    return (weight * TensorOf(indices).to(at::kDouble)).mean();
  }

  void ComputeParts(Step& step) {
    for (Part& part : replica.Parts(step, sampler)) part.Backward(LossOf(part.indices()));
  }

  absl::Status Learn(const std::function<void(Step&)>& op,
                     TrainingOptions options = {.last_step = 1}) {
    return Train(scaffold, scaffold.AddTrainOp("loss", op), std::move(options));
  }

  absl::Status Learn(TrainingOptions options) {
    const auto op = [&](Step& step) {
      ComputeParts(step);
      replica.Update(step);
    };
    return Learn(op, std::move(options));
  }

  at::Tensor weight = at::ones({1}, at::kDouble).requires_grad_();
  torch::optim::SGD sgd{std::vector{weight}, torch::optim::SGDOptions(1)};
  Scaffold scaffold;
  DataParallel replica;
  Sampler sampler;
};

struct LossOfStepSink final : Sink {
  absl::Status Write(int64_t /*step*/, const Summaries& summaries) override {
    for (const auto& [name, value] : summaries) {
      if (name == "loss") loss = std::get<double>(value);
    }
    return absl::OkStatus();
  }

  double loss = 0;
};

TEST(PartLoopTest, TheGradientAndTheLossAreTheMeanOverAllTokensHoweverTheyAreSpread) {
  for (const auto& [ranks, parts] : {std::pair{1, 0}, {3, 0}, {1, 4}, {2, 7}, {3, 11}}) {
    const auto sink = std::make_shared<LossOfStepSink>();
    const auto results = RunRanks(ranks, [&, parts = parts](Job& job) {
      PartLearner learner(job, parts);
      const auto op = [&](Step& step) {
        for (Part& part : learner.replica.Parts(step, learner.sampler)) {
          // Only the samples from 6 on count, so the first parts have nothing.
          std::vector<int64_t> tokens(part.indices().begin(), part.indices().end());
          std::erase_if(tokens, [](int64_t index) { return index < 6; });
          part.set_samples(static_cast<double>(tokens.size()));
          part.Backward(learner.LossOf(tokens));
        }
        learner.replica.Update(step);
      };
      EXPECT_OK(
          learner.Learn(op, {.last_step = 1, .summary_every = {.steps = 1}, .sinks = Sinks{sink}}));
      EXPECT_NEAR(learner.weight.item<double>(), 1 - 8, 1e-14);
    });
    EXPECT_OK(results.front().status);
    EXPECT_NEAR(sink->loss, 8, 1e-14) << ranks << " ranks, " << parts << " parts";
  }
}

TEST(PartLoopTest, MoreRanksThanPartsAreRefused) {
  const auto results =
      RunRanks(3, [](Job& job) { return PartLearner(job, 2).Learn({.last_step = 1}); });
  EXPECT_THAT(results.front().status,
              FailsWith(absl::StatusCode::kInvalidArgument,
                        "Run it on at most 2 ranks, or give it at least 3"));
  EXPECT_EQ(results.front().exit_code, 2);
}

TEST(PartLoopTest, WhatWouldDependOnTheRanksIsRefused) {
  const auto expect_refusal = [](const std::function<void(PartLearner&, Step&)>& op,
                                 const char* text) {
    Job job = MakeSoloJob();
    PartLearner learner(job, 3);
    const absl::Status status = learner.Learn([&](Step& step) { op(learner, step); });
    EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr(text));
  };
  expect_refusal([](PartLearner& l, Step&) { l.weight.sum().backward(); },
                 "outside the loop over them has reached 'w'");
  expect_refusal([](PartLearner& l, Step& step) { l.sampler.Batch(step); },
                 "'sampler' was asked for a batch outside the loop");
  expect_refusal([](PartLearner& l, Step& step) { l.ComputeParts(step); }, "has not updated it");
  expect_refusal(
      [](PartLearner& l, Step& step) {
        l.ComputeParts(step);
        l.ComputeParts(step);
      },
      "A second loop");
  expect_refusal(
      [](PartLearner& l, Step& step) {
        l.replica.Parts(step).begin();
        l.replica.Update(step);
      },
      "without a break");
  expect_refusal(
      [](PartLearner& l, Step& step) {
        for ([[maybe_unused]] const Part& part : l.replica.Parts(step)) {
          ThrowIfFailed(step.communicator().Barrier().Wait());
        }
      },
      "a part cannot use collectives");

  Job job = MakeSoloJob();
  Scaffold scaffold(job, {.parts = 3});
  EXPECT_THAT(Sampler::Create(scaffold, {.size = 9, .global_batch = 2}),
              FailsWith(absl::StatusCode::kInvalidArgument, "cannot be cut into 3 parts"));
  const auto count = [](std::span<const Indices::Sample> samples) { return samples.size(); };
  EXPECT_THAT(AddPipeline(scaffold, Indices{9},
                          {.global_batch = 3, .sharding = Sharding::kOwnStream}, count),
              FailsWith(absl::StatusCode::kInvalidArgument, "Use Sharding::kBySample"));
}

TEST(PartLoopTest, OneLossMayUpdateTwoModels) {
  Job job = MakeSoloJob();
  PartLearner first(job, 3);
  const at::Tensor bias = at::zeros({1}, at::kDouble).requires_grad_();
  torch::optim::SGD sgd(std::vector{bias}, 1);
  auto second = DataParallel::Create(first.scaffold, {{{"b", bias}}}, sgd,
                                     {.model_name = "bias", .optimizer_name = "second"})
                    .value();
  EXPECT_OK(first.Learn([&](Step& step) {
    for (Part& part : first.replica.Parts(step, first.sampler)) {
      part.Backward(first.LossOf(part.indices()) + (3 * bias.sum()));
    }
    first.replica.Update(step);
    second.Update(step);
  }));
  EXPECT_NEAR(first.weight.item<double>(), 1 - 5, 1e-14);
  EXPECT_NEAR(bias.item<double>(), -3, 1e-14);
}

TEST(PartLoopTest, ARunKeepsItsThreadsAndSaysWhenItsPartsOrThreadsChange) {
  const TempDirectory folder;
  int64_t last_step = 0;
  const auto warnings_of = [&](int parts, int threads) {
    const auto log = std::make_shared<RecordingLogger>();
    Job job = MakeSoloJob({.logger = log});
    if (threads > 0) job.set_compute_threads(threads);
    EXPECT_OK(PartLearner(job, parts).Learn({.run_dir = folder.path(), .last_step = ++last_step}));
    std::vector<std::string> lines = log->lines();
    std::erase_if(lines,
                  [](const std::string& line) { return line.find("may differ") == line.npos; });
    return lines;
  };
  using ::testing::ElementsAre;
  using ::testing::HasSubstr;
  unsetenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  EXPECT_THAT(warnings_of(4, 3), ElementsAre());
  EXPECT_THAT(warnings_of(4, 0), ElementsAre());
  EXPECT_EQ(at::get_num_threads(), 3);
  EXPECT_THAT(warnings_of(4, 1), ElementsAre(HasSubstr("number of threads was 3 and is 1")));
  EXPECT_THAT(warnings_of(5, 0), ElementsAre(HasSubstr("number of parts was 4 and is 5")));
  EXPECT_THAT(warnings_of(0, 1), ElementsAre(HasSubstr("number of parts was 5 and is unset")));
  EXPECT_THAT(warnings_of(2, 1), ElementsAre(HasSubstr("number of parts was unset and is 2")));
}

}  // namespace
}  // namespace convoy::test
