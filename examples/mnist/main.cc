// convoy-mnist: data-parallel training that can be killed and run again.
// Every rank runs all of this file.
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/torch/data_parallel.h"
#include "convoy/torch/memory.h"
#include "examples/mnist/flags.h"
#include "examples/mnist/input.h"
#include "examples/mnist/models.h"
#include "examples/mnist/records.h"
#include "program/internal/latest_scores.h"
#include "program/internal/peak_memory.h"
#include "program/internal/report.h"
#include "program/internal/step_timer.h"

namespace mnist {
namespace {

// An error may be returned, or thrown as `.value()` does. Either way it ends all ranks.
absl::Status Train(convoy::Job& job, const Flags& flags) {
  if (flags.hang_timeout) job.set_hang_timeout(absl::Seconds(*flags.hang_timeout));
  if (flags.threads) job.set_compute_threads(*flags.threads);

  const torch::Device device = convoy::ChooseTorchDevice(job, flags.device).value();
  at::globalContext().setDeterministicCuDNN(true);  // An exact resume on a GPU needs this.

  torch::manual_seed(flags.seed);
  torch::nn::Sequential model = MakeModel(flags.model);
  model->to(device);
  torch::optim::SGD sgd(model->parameters(), torch::optim::SGDOptions(flags.lr).momentum(0.9));

  // The scaffold says what to run and what to save. The replica adds the model, the optimizer and
  // the random numbers to it; the input adds its position.
  convoy::Scaffold scaffold(job, {.parts = flags.parts});
  const convoy::DataParallelOptions updates{.restore_learning_rate = !flags.lr_is_given,
                                            .sync = {.wire_dtype = flags.wire_dtype},
                                            .shard_optimizer = flags.shard};
  auto replica = convoy::DataParallel::Create(scaffold, *model, sgd, updates).value();
  const Input input = AddInput(scaffold, flags, device);

  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    // Without --parts, this rank's share of the batch is its one part.
    for (convoy::Part& part : replica.Parts(step)) {
      const auto [images, labels] = input.next_batch(step);
      part.Backward(torch::cross_entropy_loss(model->forward(images), labels));
    }
    replica.Update(step);  // Steps the optimizer, with the mean gradient over all ranks.
  });

  // The ranks split the test set. During an evaluation, the replica keeps the model in evaluation
  // mode.
  const auto score_batch = [&](convoy::EvaluationBatch& batch) {
    const auto [images, labels] = input.test_batch(batch.indices());
    const torch::Tensor scores = model->forward(images);
    batch.Log("loss", torch::cross_entropy_loss(scores, labels));
    batch.Log("accuracy", scores.argmax(1).eq(labels).to(torch::kDouble).mean());
  };
  const convoy::Evaluation test{.size = input.test_size, .function = score_batch};
  const auto score = std::make_shared<convoy::program::LatestScores>();

  // The session restores the newest checkpoint, if there is one, saves new ones, and writes the
  // loss and the scores for TensorBoard. Its last evaluation comes when it is closed.
  convoy::TrainingOptions options{
      .run_dir = flags.run_dir,
      .last_step = flags.LastStep(input.steps_per_epoch),
      .save_every = {.steps = flags.save_every},
      .checkpoints = {.mirror = flags.mirror},
      .hooks = {convoy::EvaluationHook(test, {.steps = flags.eval_every}), score}};
  convoy::ThrowIfFailed(convoy::program::AddMonitors(job, flags, options));  // Such as --mlflow.
  auto session = convoy::MonitoredTrainingSession(scaffold, options).value();
  const int64_t resumed_from = session.global_step();

  convoy::program::StepTimer timer;
  while (!session.ShouldStop()) {
    session.Run(train).IgnoreError();  // After an error the session stops, and Close returns it.
    timer.Tick();
  }
  convoy::ThrowIfFailed(session.Close());

  const int64_t peak_bytes = convoy::program::PeakBytes(job, convoy::PeakGpuBytes(device)).value();
  const double loss = score->loss;
  const double accuracy = score->accuracy;
  if (!std::isfinite(loss)) return absl::InternalError("The test loss is not finite. Lower --lr.");
  if (job.is_chief() && flags.json) {
    const convoy::program::Report report{.step = session.global_step(),
                                         .resumed_from = resumed_from,
                                         .ranks = job.size(),
                                         .loss = loss,
                                         .accuracy = accuracy,
                                         .ms_per_step = timer.milliseconds_per_step(),
                                         .peak_bytes = peak_bytes};
    std::cout << report.ToJsonLine();
  } else if (job.is_chief()) {
    absl::PrintF("Test accuracy %.2f%%, loss %.4f, at step %d. Checkpoints are in %s.\n",
                 100 * accuracy, loss, session.global_step(), flags.run_dir.string());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace mnist

int main(int argc, char** argv) {
  // Parse the flags inside Main, so that a bad flag is reported once and not by every rank.
  return convoy::Main([&](convoy::Job& job) {
    const mnist::Flags flags = mnist::ParseFlags(argc, argv, job.run_dir()).value();
    if (flags.answer.empty() && flags.write_records.empty()) return mnist::Train(job, flags);
    if (!job.is_chief()) return absl::OkStatus();
    if (flags.answer.empty()) {
      return mnist::WriteRecords(flags.data, flags.write_records, flags.compression, job.log());
    }
    std::cout << flags.answer;
    return absl::OkStatus();
  });
}
