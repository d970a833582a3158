// hooks_program RUN_DIR LAST_STEP [FAULT [MLFLOW_URL]] trains with every kind of summary, and rolls
// back a bad batch in step 7. FAULT is empty, or one of:
//   kill-in-step-11, kill-in-bad-step, kill-in-rollback, kill-in-final-evaluation
//     The last rank dies of SIGKILL there.
//   slow-evaluation  The chief evaluates for longer than the hang timeout.
#include <array>
#include <cmath>
#include <csignal>
#include <string>
#include <vector>

#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/input/sampler.h"
#include "convoy/metrics/mlflow.h"

namespace {

// Called in the middle of each restore, after the weight has been put back.
struct Tripwire final : convoy::State {
  absl::Status Save(convoy::StateWriter& /*writer*/) const override { return absl::OkStatus(); }
  absl::Status Restore(convoy::StateReader& /*reader*/) override {
    if (armed) raise(SIGKILL);
    return absl::OkStatus();
  }
  bool armed = false;
};

void LogEveryKind(convoy::AfterRunContext& run) {
  const std::array<float, 6> pixels = {1, 0, 0, 0, 0.2F, 2};
  run.Log("zero", 0);
  run.Log("spread", convoy::Histogram::Of(pixels, 2).value());
  run.Log("picture", convoy::Image::Of({pixels.data(), {convoy::DType::kF32, {1, 2, 3}}}).value());
  run.Log("note", "caf\u00e9 " + std::to_string(run.global_step()));
}

absl::Status Train(convoy::Job& job, const std::vector<std::string>& args) {
  const std::string fault = args.size() > 3 ? args[3] : "";
  const auto dies_of = [&](const char* name) {
    return fault == name && job.rank() == job.size() - 1;
  };

  double weight = 0;
  convoy::Scaffold scaffold(job);
  scaffold.AddVariable("weight", weight);
  const auto tripwire = std::make_shared<Tripwire>();
  scaffold.AddState("tripwire", tripwire);
  auto sampler =
      convoy::Sampler::Create(scaffold, {1000, job.size(), 0, /*shuffle=*/false}).value();

  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    const auto reading = step.ReadingInput();
    const int64_t batch = sampler.Batch(step).front() / job.size();
    if (step.number() == 11 && dies_of("kill-in-step-11")) raise(SIGKILL);
    if (batch == 6 && dies_of("kill-in-bad-step")) raise(SIGKILL);
    if (batch == 6 && dies_of("kill-in-rollback")) tripwire->armed = true;
    return weight += batch == 6 ? NAN : static_cast<double>(batch);
  });

  convoy::TrainingOptions options{
      .run_dir = args.at(1),
      .last_step = std::stoll(args.at(2)),
      .save_every = {.steps = 4},
      .summary_every = {.steps = 1},
      .hooks = {convoy::PeriodicHook("kinds", {.steps = 5}, LogEveryKind),
                convoy::ProfilerHook(args[1] + "/traces", {.steps = 3}, /*steps=*/2)},
      .on_non_finite = convoy::OnNonFinite::kRollBack,
      .guard = {.limit = 1}};
  if (args.size() > 4) {
    options.extra_sinks = {
        convoy::MlflowSink(job, {.tracking_uri = args[4], .send_every = absl::Milliseconds(1)})
            .value()};
  }
  const auto score = [&](convoy::EvaluationBatch& batch) {
    if (dies_of("kill-in-final-evaluation")) raise(SIGKILL);
    batch.Log("score", 7);
  };
  options.hooks.push_back(convoy::EvaluationHook({job.size(), 1, score, "final"}, {}));
  if (fault == "slow-evaluation") {
    job.set_hang_timeout(absl::Seconds(1));
    const auto dawdle = [&](convoy::EvaluationBatch& /*batch*/) {
      if (job.is_chief()) job.clock().SleepFor(absl::Milliseconds(50));
    };
    options.hooks.push_back(convoy::EvaluationHook({120, 1, dawdle}, {.steps = 2}, false));
  }
  auto session = convoy::MonitoredTrainingSession(scaffold, options).value();
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  return session.Close();
}

}  // namespace

int main(int argc, char** argv) {
  return convoy::Main([&](convoy::Job& job) { return Train(job, {argv, argv + argc}); });
}
