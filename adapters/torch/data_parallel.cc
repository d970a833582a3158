#include "convoy/torch/data_parallel.h"

#include <ATen/Parallel.h>
#include <malloc.h>
#include <torch/version.h>

#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/block_traffic.h"
#include "adapters/torch/blocks/sliced_state.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/replica.h"
#include "adapters/torch/state/generator_state.h"
#include "adapters/torch/state/optimizer_state.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/environment.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/random_scope.h"
#include "core/internal/this_host.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

constexpr const char* kGeneratorStateName = "torch_rng";

// Tells glibc to keep freed memory. By default it returns large blocks to the system, and the page
// faults of allocating them again cost up to a quarter of a step. If the user has set either
// threshold in the environment, this changes nothing.
void KeepFreedMemory() {
  if (FromEnvironment("MALLOC_TRIM_THRESHOLD_") || FromEnvironment("MALLOC_MMAP_THRESHOLD_"))
    return;
  // NOLINTBEGIN(concurrency-mt-unsafe): glibc locks the arena.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

// Records what decides how libtorch's ops round, and returns a hash of it.
uint64_t RecordKernels(Scaffold& scaffold, c10::Device device) {
  const at::Context& context = at::globalContext();
  const bool is_deterministic = context.deterministicAlgorithms() || context.deterministicCuDNN();
  std::map<std::string, std::string>& settings = scaffold.contents().saved.settings;
  settings["version of libtorch"] = TORCH_VERSION;
  settings["device"] =
      device.is_cpu() ? "the CPU" : "a GPU of capability " + ComputeCapabilityOf(device);
  if (device.is_cpu()) return SeedFromText(ProcessorName());
  settings["choice of kernels"] = is_deterministic ? "deterministic" : "free";
  return SeedFromText(settings["device"]);
}

// Does the setup that all replicas of a scaffold share, for the first of them.
void SetUpProcess(Scaffold& scaffold, c10::Device device, PartedModels& parted) {
  parted.generators = std::make_shared<GeneratorState>(scaffold.job(), scaffold.parts() > 0);
  parted.machine = RecordKernels(scaffold, device);
  scaffold.AddState(kGeneratorStateName, parted.generators);
  scaffold.AddStepListener(parted.generators);
  if (scaffold.parts() > 0)
    scaffold.AddVariable("optional/parts_seed", parted.generators->run_seed());
  at::set_num_threads(scaffold.job().compute_threads());
  KeepFreedMemory();
}

absl::Status CheckSupported(const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    CONVOY_RETURN_IF_ERROR(Prefix(absl::StrCat("'", name, "': "), SpecOf(tensor).status()));
  }
  return absl::OkStatus();
}

absl::Status CheckDevices(const Job& job, const NamedTensors& parameters) {
  for (const auto& [name, parameter] : parameters) {
    const std::string where = absl::StrCat("'", name, "' is on ", parameter.device().str());
    if (const auto& [other, first] = parameters.front(); parameter.device() != first.device()) {
      return absl::InvalidArgumentError(absl::StrCat(where, ", but '", other, "' on ",
                                                     first.device().str(), ". Move all to one."));
    }
    if (parameter.is_cuda() && parameter.device().index() != job.gpu()) {
      return absl::InvalidArgumentError(absl::StrCat(
          where, ", which is not this rank's. Move the model to what ChooseTorchDevice returns."));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DataParallel> DataParallel::Assemble(Scaffold& scaffold, ModelView model,
                                                    torch::optim::Optimizer& optimizer,
                                                    DataParallelOptions options) {
  if (HasSlicedParameters(model.tensors.parameters)) {
    options.shard_optimizer = true;
    CONVOY_RETURN_IF_ERROR(
        BlockTraffic::Of(scaffold.job())->CheckApartFrom(model.tensors.parameters));
  }
  CONVOY_RETURN_IF_ERROR(CheckSupported(model.tensors.parameters));
  CONVOY_RETURN_IF_ERROR(CheckSupported(model.tensors.buffers));
  CONVOY_RETURN_IF_ERROR(CheckDevices(scaffold.job(), model.tensors.parameters));
  CONVOY_RETURN_IF_ERROR(
      CheckOptimizerTrains(optimizer, model.tensors.parameters, options.masters));
  if (!(options.average_decay >= 0 && options.average_decay < 1)) {
    return absl::InvalidArgumentError("An average_decay is below 1, such as 0.999, or 0 for none.");
  }
  if (options.shard_optimizer && options.optimizer_state) {
    return absl::InvalidArgumentError(
        "An optimizer with an optimizer_state cannot be sharded. Turn shard_optimizer off.");
  }
  if (scaffold.parts() > 0 && !options.share_buffers && !model.tensors.buffers.empty()) {
    return absl::InvalidArgumentError(
        "In a run that is computed in parts, a rank cannot keep buffers of its own. Leave "
        "share_buffers on.");
  }
  auto replica = std::make_shared<Replica>(scaffold, std::move(model), optimizer, options);
  CONVOY_RETURN_IF_ERROR(replica->ChooseUpdater(options));
  const std::shared_ptr<MasterState>& masters = replica->masters();
  CONVOY_ASSIGN_OR_RETURN(const auto optimizer_state,
                          OptimizerState::Create(scaffold.job(), optimizer, masters->optimized(),
                                                 replica->moments(), options));
  CONVOY_RETURN_IF_ERROR(replica->DivideParameters(scaffold));

  ModelState::AddTo(scaffold, options.model_name, replica->model_state(), replica);
  scaffold.AddStepListener(replica);
  if (!masters->empty()) {
    scaffold.AddState(options.model_name + "_masters", masters);
    scaffold.AddStepListener(masters);
  }
  OptimizerState::AddTo(scaffold, optimizer_state);
  scaffold.AddState(absl::StrCat("optional/", options.model_name, "_gradient_order"),
                    replica->sync().order());
  GradientCheck::AddTo(scaffold, options.model_name, replica->check().check());
  WeightAverage::AddTo(scaffold, options.model_name, replica->average());
  if (const BlockGradients* blocks = replica->blocks()) {
    // The end of an evaluation tells the listeners in reverse order. The ranks must serve each
    // other before the weight average is swapped out again.
    scaffold.AddStepListener(blocks->traffic());
    scaffold.contents().deals_parts_in_rounds = true;
  }
  scaffold.contents().AddSyncSettings(options.model_name, options.sync, options.shard_optimizer);
  if (!replica->parted().generators)
    SetUpProcess(scaffold, replica->check().device(), replica->parted());
  return DataParallel(std::move(replica));
}

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, torch::nn::Module& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  return Assemble(scaffold, ModelView::Of(model), optimizer, options);
}

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, ModelTensors model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  return Assemble(scaffold, ModelView::Of(std::move(model)), optimizer, options);
}

DataParallel::DataParallel(std::shared_ptr<Replica> replica) : replica_(std::move(replica)) {}

PartLoop DataParallel::Parts(Step& step) { return replica_->Parts(step, nullptr); }

PartLoop DataParallel::Parts(Step& step, Sampler& sampler) {
  return replica_->Parts(step, &sampler);
}

void DataParallel::Accumulate(const at::Tensor& loss) { replica_->sync().BackwardLocally(loss); }

at::Tensor DataParallel::Scale(const at::Tensor& loss) { return replica_->check().Scale(loss); }
void DataParallel::AwaitUpdate() { ThrowIfFailed(replica_->AwaitUpdate()); }
void DataParallel::SetLearningRate(double rate) { replica_->SetLearningRate(rate); }

std::shared_ptr<Hook> DataParallel::GradientNormsHook(Every every) {
  return replica_->AddNormLog(every);
}

void DataParallel::Update(Step& step) { ThrowIfFailed(replica_->Update(step)); }

at::Tensor DataParallel::Update(Step& step, const std::function<at::Tensor()>& closure) {
  return replica_->Update(step, closure);
}

}  // namespace convoy
