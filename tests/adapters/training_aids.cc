// Part of torch_equivalence, so run under mpirun: evaluation, gradient hooks, the weight average,
// and what a NaN does to a replica.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cmath>
#include <functional>
#include <set>

#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

extern Job* job;  // Set by main.

namespace {

using torch::Tensor;

Tensor Rows(const Tensor& data, std::span<const int64_t> indices) {
  return data.index_select(0, TensorOf(indices));
}

// The parameters and buffers after six steps, with an evaluation after every second one unless
// `evaluation_batch` is 0. The last rank's input is NaN in `bad_step`.
Tensor TrainWithDropout(int64_t evaluation_batch, int64_t bad_step = 0) {
  namespace nn = torch::nn;
  torch::manual_seed(3);
  const Tensor data = torch::randn({21, 4});
  nn::Sequential model{nn::Linear(4, 5), nn::BatchNorm1d(5), nn::Dropout(0.3), nn::Dropout(0.5),
                       nn::Linear(5, 1)};
  model[3]->eval();  // And so it must stay.
  torch::optim::SGD sgd(model->parameters(), 0.1);
  Scaffold scaffold(*job);
  auto replica = DataParallel::Create(scaffold, *model, sgd, {.average_decay = 0.5}).value();
  auto sampler = Sampler::Create(scaffold, {.size = 21, .global_batch = 9}).value();
  const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
    Tensor x = Rows(data, sampler.Batch(step));
    if (step.number() == bad_step && job->rank() == job->size() - 1) x.fill_(NAN);
    Tensor loss = model->forward(x).square().mean();
    loss.backward();
    replica.Update(step);
    return loss;
  });
  const auto meddle = [&](EvaluationBatch& batch) {
    const Tensor outputs = model->forward(Rows(data, batch.indices()));
    EXPECT_FALSE(model[2]->is_training() || outputs.requires_grad());
    model[1]->buffers().front().add_(torch::rand({5}));
  };
  TrainingOptions options{
      .last_step = 6, .show_progress = false, .on_non_finite = OnNonFinite::kSkip};
  if (evaluation_batch > 0) {
    options.hooks = {EvaluationHook({21, evaluation_batch, meddle}, {.steps = 2})};
  }
  auto session = MonitoredTrainingSession(scaffold, options).value();
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  EXPECT_OK(session.Close());

  std::vector<Tensor> all;
  for (const Tensor& tensor : model->parameters()) all.push_back(tensor.detach().flatten());
  for (const Tensor& tensor : model->buffers()) all.push_back(tensor.flatten().to(torch::kFloat));
  return torch::cat(all);
}

TEST(ReplicaEvaluationTest, TrainingGivesTheSameBitsWithoutItAndWithAnyBatchSize) {
  const Tensor undisturbed = TrainWithDropout(0);
  EXPECT_TRUE(TrainWithDropout(4).equal(undisturbed));
  EXPECT_TRUE(TrainWithDropout(21).equal(undisturbed));
}

TEST(HookRandomnessTest, EachHookDrawsNumbersOfItsOwnWhateverOtherHooksDraw) {
  const auto draws = [](bool has_other) {
    torch::manual_seed(3);
    const Tensor weight = torch::zeros({1}).requires_grad_();
    torch::optim::SGD sgd(std::vector{weight}, 0.1);
    Scaffold scaffold(*job);
    EXPECT_OK(DataParallel::Create(scaffold, {{{"w", weight}}}, sgd));
    std::vector<double> drawn;
    const auto draw = [&] { drawn.push_back(torch::rand({}, torch::kDouble).item<double>()); };
    Hooks hooks;
    if (has_other)
      hooks = {PeriodicHook("other", {.steps = 1}, [](AfterRunContext&) { torch::rand({5}); })};
    for (int i = 0; i < 2; ++i) {
      hooks.push_back(PeriodicHook("noise", {.steps = 1}, [&](AfterRunContext&) { draw(); }));
    }
    EXPECT_OK(
        Train(scaffold, scaffold.AddTrainOp("train", draw), {.last_step = 3, .hooks = hooks}));
    return drawn;
  };
  const std::vector<double> drawn = draws(/*has_other=*/false);
  EXPECT_EQ(draws(/*has_other=*/true), drawn);
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), 9U);
}

TEST(ReplicaNanTest, ASkippedStepLeavesNoNanInWeightsOrBatchNormStatistics) {
  EXPECT_TRUE(TrainWithDropout(0, /*bad_step=*/3).isfinite().all().item<bool>());
}

// Two weights that start at 0, each in a group of its own, and whose gradients are 3 and 4.
class TwoWeightsTest : public ::testing::Test {
 protected:
  absl::Status Train(const DataParallelOptions& options, TrainingOptions training) {
    a_ = torch::zeros({}, torch::kDouble).requires_grad_();
    b_ = torch::zeros({}, torch::kDouble).requires_grad_();
    torch::optim::SGD sgd({std::vector{a_}, std::vector{b_}}, 1.0);
    sgd.param_groups()[1].options().set_lr(0.5);
    Scaffold scaffold(*job);
    auto replica = DataParallel::Create(scaffold, {{{"a", a_}, {"b", b_}}}, sgd, options).value();
    replica.SetLearningRate(2);
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      Tensor loss = loss_();
      loss.backward();
      replica.Update(step);
      return loss;
    });
    training.show_progress = false;
    training.hooks.push_back(replica.GradientNormsHook({.steps = 3}));
    training.hooks.push_back(PeriodicHook("read", {.steps = 1}, [this](AfterRunContext& run) {
      metrics_ = run.ReadMetrics().value();
    }));
    auto session = MonitoredTrainingSession(scaffold, training).value();
    while (!session.ShouldStop()) session.Run(train).IgnoreError();
    const auto read_a = [this](EvaluationBatch& batch) { batch.Log("a", a_.item<double>()); };
    evaluated_a_ = Evaluate(scaffold, {.size = 1, .function = read_a}).value().at("a");
    return session.Close();
  }

  Tensor a_;
  Tensor b_;
  std::function<Tensor()> loss_ = [this] { return (3 * a_) + (4 * b_); };
  Metrics metrics_;
  double evaluated_a_ = 0;
};

TEST_F(TwoWeightsTest, ClippingScalesTheGradientsToTheNormAndLogsIt) {
  ASSERT_OK(
      Train({.gradient_hooks = {ClipGradientNorm(100), ClipGradientNorm(1)}}, {.last_step = 1}));
  EXPECT_DOUBLE_EQ(a_.item<double>(), -2 * 0.6);
  EXPECT_DOUBLE_EQ(b_.item<double>(), -1 * 0.8);
  EXPECT_DOUBLE_EQ(metrics_.at("gradient_norm"), 5);
}

TEST_F(TwoWeightsTest, ClippingCopesWithSquaresThatOverflowAFloat) {
  const Tensor gradient = torch::full({4}, 1e30F);
  Step step(*job, 1);
  ClipGradientNorm(1)(step, {{"w", gradient}});
  EXPECT_NEAR(gradient[0].item<double>(), 0.5, 1e-6);
}

TEST_F(TwoWeightsTest, GradientNormsReachTheSinksInStepsWithoutASummary) {
  const TempDirectory own;
  ASSERT_OK(Train({.gradient_hooks = {ClipGradientNorm(1)}},
                  {.last_step = 7, .sinks = Sinks{JsonLinesSink(own / "metrics.jsonl")}}));
  if (!job->is_chief()) return;
  const std::string lines = ReadFile(own / "metrics.jsonl");
  EXPECT_THAT(lines, ::testing::ContainsRegex(R"("step":3,[^}]*"gradient_norms/b":4)"));
  EXPECT_THAT(lines, ::testing::ContainsRegex(R"("step":6,[^}]*"gradient_norms/a":3)"));
  EXPECT_THAT(lines, ::testing::Not(::testing::HasSubstr(R"("step":4,)")));
}

TEST_F(TwoWeightsTest, EvaluationSeesTheMovingAverageWhichSurvivesARestart) {
  const TempDirectory own;
  const std::string run_dir = job->communicator().BroadcastString(own.path()).value();
  ASSERT_OK(Train({.average_decay = 0.5}, {.run_dir = run_dir, .last_step = 2}));
  ASSERT_OK(Train({.average_decay = 0.5}, {.run_dir = run_dir, .last_step = 3}));
  EXPECT_DOUBLE_EQ(a_.item<double>(), -18);
  EXPECT_DOUBLE_EQ(evaluated_a_, ((1 * -6) + (2 * -12) + (4 * -18)) / 7.0);
  EXPECT_OK(job->communicator().Barrier().Wait());
}

TEST_F(TwoWeightsTest, OnlyTheRankThatSpoiledAGradientFindsItInItsOwn) {
  const bool is_last = job->rank() == job->size() - 1;
  loss_ = [&] { return a_ + (is_last ? b_.sqrt() : b_); };  // The loss is 0, its slope infinite.
  std::optional<Step::BadGradient> bad;
  const auto note = [&](AfterRunContext& run) { bad = run.step()->bad_gradient(); };
  ASSERT_OK(
      Train({.check_own_gradients = true}, {.last_step = 1,
                                            .hooks = {PeriodicHook("note", {.steps = 1}, note)},
                                            .on_non_finite = OnNonFinite::kSkip}));
  ASSERT_TRUE(bad);
  EXPECT_EQ(bad->name, "b");
  EXPECT_EQ(bad->is_own, is_last);
  EXPECT_EQ(a_.item<double>(), 0);
}

}  // namespace
}  // namespace convoy::test
