// A tour of the hooks: fits the slope of a line, with metrics, a learning-rate schedule,
// evaluation, guards and a custom hook. With --follow, it evaluates the checkpoints of such a run
// instead. It runs alone or under mpirun.
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "convoy/core/version.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/input/sampler.h"

namespace {

constexpr int64_t kPoints = 1000;
constexpr int64_t kLastStep = 1000;

struct Fit {
  double loss = 0;
  double gradient = 0;
};

// The points lie near y = 3x.
Fit FitOn(std::span<const int64_t> indices, double slope) {
  Fit fit;
  for (const int64_t index : indices) {
    const double x = std::sin(static_cast<double>(index));
    const double error = (slope * x) - (3 * x) - (0.2 * std::cos(7 * static_cast<double>(index)));
    fit.loss += error * error / static_cast<double>(indices.size());
    fit.gradient += 2 * error * x / static_cast<double>(indices.size());
  }
  return fit;
}

absl::Status Tour(convoy::Job& job, const std::filesystem::path& run_dir, bool follow) {
  double slope = 0;
  double rate = 0;
  convoy::Scaffold scaffold(job);
  scaffold.AddVariable("slope", slope);

  const auto score = [&](convoy::EvaluationBatch& batch) {
    batch.Log("loss", FitOn(batch.indices(), slope).loss);
  };
  const convoy::Evaluation test{.size = kPoints, .batch = 64, .function = score};

  if (follow) {
    const convoy::FollowOptions options{.run_dir = run_dir,
                                        .sinks = {convoy::TensorBoardSink(run_dir / "follower")},
                                        .last_step = kLastStep};
    return convoy::FollowRun(scaffold, test, options);
  }

  auto sampler = convoy::Sampler::Create(scaffold, {.size = kPoints, .global_batch = 32}).value();
  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    Fit fit = FitOn(sampler.Batch(step), slope);
    step.Log("gradient", fit.gradient);
    const convoy::ReduceOptions mean{.op = convoy::ReduceOp::kMean, .weight = step.samples()};
    convoy::ThrowIfFailed(step.communicator().AllReduce(fit.gradient, mean).Wait());
    slope -= rate * fit.gradient;
    return fit.loss;
  });

  const auto watch =
      convoy::PeriodicHook("watch", {.steps = 50}, [&](convoy::AfterRunContext& run) {
        run.Log("slope", slope);
        run.Log("worst_loss", run.Reduce(*run.step()->loss(), convoy::ReduceOp::kMax).value());
      });

  const convoy::WarmupAndDecay schedule{.peak = 0.01,
                                        .warmup_steps = 100,
                                        .decay = convoy::WarmupAndDecay::Decay::kCosine,
                                        .last_step = kLastStep};
  const convoy::TrainingOptions options{
      .run_dir = run_dir,
      .last_step = kLastStep,
      .keep_best = convoy::KeepBest{.metric = "eval/loss"},
      .hooks = {watch, convoy::LearningRateHook(schedule, [&](double next) { rate = next; }),
                convoy::EvaluationHook(test, {.steps = 200}),
                convoy::EarlyStoppingHook({.metric = "eval/loss", .patience = 5}),
                convoy::ReplicaCheckHook({.steps = 100}),
                convoy::ProfilerHook(run_dir / "traces", {.steps = 400})},
      .on_non_finite = convoy::OnNonFinite::kRollBack,
      .guard = {.limit = 3, .spike_deviations = 10}};

  auto session = convoy::MonitoredTrainingSession(scaffold, options).value();
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  return session.Close();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  return convoy::Main([&](convoy::Job& job) {
    constexpr const char* kUsage = "Usage: convoy-hooks-tour RUN_DIR [--follow]";
    const std::string first = args.empty() ? "" : args.front();
    const bool follow = args.size() == 2 && args.back() == "--follow";
    if (first == "--help") {
      std::cout << kUsage << '\n';
    } else if (first == "--version") {
      std::cout << "convoy-hooks-tour " << convoy::Version() << '\n';
    } else if (first.empty() || first.starts_with('-') || args.size() != (follow ? 2U : 1U)) {
      return absl::InvalidArgumentError(kUsage);
    } else {
      return Tour(job, first, follow);
    }
    return absl::OkStatus();
  });
}
