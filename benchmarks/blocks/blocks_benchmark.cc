// Measures the time and the memory of convoy-lm's model, with and without blocks. fsdp_peer.py
// trains it under FSDP2, and must be kept in step with this file.
#include <chrono>
#include <fstream>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/torch/block.h"
#include "convoy/torch/data_parallel.h"
#include "examples/lm/gpt.h"

namespace {

constexpr const char* kUsage =
    "mpirun -n RANKS convoy-bench-blocks model|optimizer LAYERS WIDTH WINDOWS LENGTH STEPS\n"
    "   or: convoy-bench-blocks keep|recompute LAYERS WIDTH WINDOWS LENGTH\n"
    "The first shards that much, and prints each rank's time per step and its peak of memory.\n"
    "The second prints the memory for the activations of one pass.";
constexpr int64_t kWarmUpSteps = 2;
constexpr int64_t kHeadSize = 64;

// Returns a size from /proc/self/status, such as the resident one, "VmRSS:", or its peak, "VmHWM:".
double MebibytesOf(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field && status >> kibibytes) break;
  }
  return kibibytes / 1024;
}

lm::Gpt::Wrap InBlocks(convoy::Job& job, const convoy::BlockOptions& options) {
  if (!options.shard && !options.recompute) return nullptr;
  return [&job, options](std::shared_ptr<lm::Layer> layer) {
    return torch::nn::AnyModule(convoy::Block(job, std::move(layer), options));
  };
}

// Trains with the default hooks, and without a run directory, so it saves nothing.
absl::Status MeasureSteps(convoy::Job& job, lm::Gpt& model, const torch::Tensor& batch,
                          int64_t steps) {
  torch::optim::AdamW adamw = lm::MakeAdamW(model, 0.0001);
  convoy::Scaffold scaffold(job);
  auto replica = convoy::DataParallel::Create(scaffold, model, adamw,
                                              {.shard_optimizer = true, .overlap_gather = true})
                     .value();
  torch::Tensor first_loss;
  torch::Tensor last_loss;
  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    const torch::Tensor loss = model.Loss(batch);
    loss.backward();
    replica.Update(step);
    last_loss = loss.detach();
    if (!first_loss.defined()) first_loss = last_loss;
    return last_loss;
  });
  auto session = convoy::MonitoredTrainingSession(scaffold, {.show_progress = false}).value();
  const auto make_steps = [&](int64_t count) {
    for (int64_t i = 0; i < count; ++i) convoy::ThrowIfFailed(session.Run(train).status());
    replica.AwaitUpdate();
    convoy::ThrowIfFailed(job.communicator().Barrier().Wait());
    return std::chrono::steady_clock::now();
  };
  const auto start = make_steps(kWarmUpSteps);
  const std::chrono::duration<double, std::milli> time = make_steps(steps) - start;

  int64_t parameters = 0;
  int64_t in_first_layer = 0;
  for (const auto& named : model.named_parameters()) {
    parameters += named.value().numel();
    if (named.key().starts_with("blocks.0.")) in_first_layer += named.value().numel();
  }
  absl::PrintF(R"({"parameters": %d, "layer_parameters": %d, "first_loss": %f, "last_loss": %f, )"
               "\"ms_per_step\": %f, \"peak_mib\": %f}\n",
               parameters, in_first_layer, first_loss.item<double>(), last_loss.item<double>(),
               time.count() / static_cast<double>(steps), MebibytesOf("VmHWM:"));
  return session.Close();
}

// A first pass over one token allocates the gradients, so what the second adds is activations.
absl::Status MeasureActivations(lm::Gpt& model, const torch::Tensor& batch) {
  model.Loss(batch.slice(0, 0, 1).slice(1, 0, 2)).backward();
  const double before = MebibytesOf("VmRSS:");
  model.Loss(batch).backward();
  const double peak = MebibytesOf("VmHWM:");
  absl::PrintF("{\"activations_mib\": %f, \"gradient_norm\": %.17g}\n", peak - before,
               model.parameters().front().grad().norm().item<double>());
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string kind = argc > 1 ? argv[1] : "";
  const bool trains = kind == "model" || kind == "optimizer";
  const auto counts = bench::Counts(argc, argv, 2);
  if (!(trains || kind == "keep" || kind == "recompute") || !counts ||
      counts->size() != (trains ? 5U : 4U) || counts->at(1) % kHeadSize != 0) {
    return bench::Answer(argc, argv, "convoy-bench-blocks", kUsage);
  }
  const lm::GptOptions options{.context = counts->at(3),
                               .width = counts->at(1),
                               .layers = counts->at(0),
                               .heads = counts->at(1) / kHeadSize,
                               .dropout = 0};
  return convoy::Main([&](convoy::Job& job) {
    job.set_compute_threads(1);
    torch::manual_seed(1);
    // All ranks have the same batch in every step, so any number of them reach the same loss.
    const torch::Tensor batch =
        torch::randint(options.vocabulary, {counts->at(2), options.context + 1}, torch::kLong);
    lm::Gpt model(options,
                  InBlocks(job, {.shard = kind == "model", .recompute = kind == "recompute"}));
    return trains ? MeasureSteps(job, model, batch, counts->at(4))
                  : MeasureActivations(model, batch);
  });
}
