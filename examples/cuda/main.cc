// convoy-cuda: data-parallel training with raw buffers and no libtorch. Every rank runs all of it.
#include <cmath>
#include <iostream>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "convoy/collectives/gradient_sync.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/sampler.h"
#include "examples/common/latest_scores.h"
#include "examples/common/report.h"
#include "examples/common/step_timer.h"
#include "examples/cuda/flags.h"
#include "examples/cuda/sharded_sgd.h"

namespace spirals {
namespace {

void AddParameters(convoy::Scaffold& scaffold, const Device& device, const Network& network) {
  for (int number = 0; const Layer& layer : network.layers()) {
    const std::span own = network.parameters().subspan(layer.offset, layer.size());
    const convoy::Shape shape = {static_cast<int64_t>(layer.outputs),
                                 static_cast<int64_t>(layer.inputs)};
    const std::string name = absl::StrCat("model/", number++);
    scaffold.AddVariable(name + ".weight", device.View(own, shape), {.must_be_finite = true});
    scaffold.AddVariable(name + ".bias", device.View(own.last(layer.outputs)));
  }
}

absl::Status Train(convoy::Job& job, const example::CommonFlags& flags) {
  if (flags.hang_timeout) job.set_hang_timeout(absl::Seconds(*flags.hang_timeout));
  convoy::ThrowIfFailed(job.ChooseDevice(flags.device));
  const std::unique_ptr<Device> device =
      job.gpu() ? MakeGpuDevice(*job.gpu()) : std::make_unique<HostDevice>();

  convoy::Scaffold scaffold(job);
  const convoy::SamplerOptions order{
      .size = kTrainingPoints, .global_batch = flags.batch, .seed = flags.seed};
  auto sampler = convoy::Sampler::Create(scaffold, order).value();
  Network network(*device, flags.seed, flags.batch, job.size());
  const auto sgd = std::make_shared<ShardedSgd>(job, *device, network, flags.lr);
  AddParameters(scaffold, *device, network);
  scaffold.AddState("optimizer", sgd);

  // One range of the flat gradients for each layer, in the order of the backward pass. So small a
  // network would fit one bucket; one for each lets a layer travel while the next is computed.
  std::vector<convoy::TensorView> ranges;
  std::vector<convoy::TensorSpec> specs;
  for (const Layer& layer : std::views::reverse(network.layers())) {
    ranges.push_back(device->View(network.gradients().subspan(layer.offset, layer.size())));
    specs.push_back(ranges.back().spec());
  }
  convoy::GradientSync sync(specs, {.bucket_bytes = 1, .wire_dtype = flags.wire_dtype});

  // On a GPU, this queues the step without waiting for its result, unless a guard checks it.
  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    network.Score(sampler.Batch(step));
    sync.Begin(step.communicator(), step.samples(), step.checks_gradients());
    network.Backward([&](size_t layer) {
      const size_t index = ranges.size() - 1 - layer;
      sync.SetReady(index, ranges[index]);
    });
    if (sync.Finish().value().finite) {
      sgd->Update();
    } else {
      step.MarkGradientsNotFinite();
    }
    return network.loss();
  });

  const auto score_batch = [&](convoy::EvaluationBatch& batch) {
    std::vector<int64_t> points(batch.indices().begin(), batch.indices().end());
    for (int64_t& point : points) point += kTrainingPoints;
    network.Score(points);
    batch.Log("loss", network.loss().ReadScalar());
    batch.Log("accuracy", network.accuracy().ReadScalar());
  };
  const convoy::Evaluation test{.size = kTestPoints, .batch = flags.batch, .function = score_batch};
  const auto score = std::make_shared<example::LatestScores>();

  const convoy::TrainingOptions options{
      .run_dir = flags.run_dir,
      .last_step = flags.LastStep(sampler.steps_per_epoch()),
      .save_every = {.steps = flags.save_every},
      .hooks = {convoy::EvaluationHook(test, {.steps = flags.eval_every}), score}};
  auto session = convoy::MonitoredTrainingSession(scaffold, options).value();
  const int64_t resumed_from = session.global_step();
  example::StepTimer timer;
  while (!session.ShouldStop()) {
    session.Run(train).IgnoreError();  // After an error the session stops, and Close returns it.
    timer.Tick();
  }
  convoy::ThrowIfFailed(session.Close());

  const example::Report report{.step = session.global_step(),
                               .resumed_from = resumed_from,
                               .ranks = job.size(),
                               .loss = score->loss,
                               .accuracy = score->accuracy,
                               .ms_per_step = timer.milliseconds_per_step()};
  if (!std::isfinite(report.loss))
    return absl::InternalError("The loss is not finite. Lower --lr.");
  if (job.is_chief() && flags.json) {
    std::cout << report.ToJsonLine();
  } else if (job.is_chief()) {
    absl::PrintF("Test accuracy %.2f%% at step %d. Checkpoints are in %s.\n", 100 * score->accuracy,
                 report.step, flags.run_dir.string());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace spirals

int main(int argc, char** argv) {
  return convoy::Main([&](convoy::Job& job) {
    const example::CommonFlags flags = spirals::ParseFlags(argc, argv, job.run_dir()).value();
    if (flags.answer.empty()) return spirals::Train(job, flags);
    if (job.is_chief()) std::cout << flags.answer;
    return absl::OkStatus();
  });
}
