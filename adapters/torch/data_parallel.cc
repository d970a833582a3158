#include "convoy/torch/data_parallel.h"

#include <ATen/Parallel.h>
#include <malloc.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/evaluation_mode.h"
#include "adapters/torch/generator_state.h"
#include "adapters/torch/optimizer_state.h"
#include "adapters/torch/replica.h"
#include "adapters/torch/tensor_spec.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/macros.h"
#include "hooks/saved_numbers.h"
#include "session_manager/internals.h"

namespace convoy {
namespace {

constexpr const char* kGeneratorStateName = "torch_rng";

// glibc hands large blocks back to the system when they are freed, and the page faults of taking
// them again cost up to a quarter of a step. The user's own settings win.
void KeepFreedMemory() {
  if (FromEnvironment("MALLOC_TRIM_THRESHOLD_") || FromEnvironment("MALLOC_MMAP_THRESHOLD_"))
    return;
  // NOLINTBEGIN(concurrency-mt-unsafe): glibc locks the arena.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
}

// What the first replica of a scaffold does for all.
void SetUpProcess(Scaffold& scaffold) {
  if (std::ranges::count(StatesOf(scaffold), kGeneratorStateName, &detail::NamedState::name) > 0) {
    return;
  }
  const auto generator = std::make_shared<GeneratorState>(scaffold.job());
  scaffold.AddState(kGeneratorStateName, generator);
  scaffold.AddStepListener(generator);
  at::set_num_threads(scaffold.job().compute_threads());
  KeepFreedMemory();
}

absl::Status DropUndefinedAndCheck(NamedTensors& tensors) {
  std::erase_if(tensors, [](const auto& named) { return !named.second.defined(); });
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

// Remembers each submodule's mode, since some may be in evaluation mode during training too.
std::function<void(bool)> ModeSwitch(torch::nn::Module& model) {
  using Modes = std::vector<std::pair<torch::nn::Module*, bool>>;
  return [&model, modes = Modes()](bool evaluating) mutable {
    if (evaluating) {
      modes.clear();
      model.apply([&](torch::nn::Module& part) { modes.emplace_back(&part, part.is_training()); });
      model.eval();
    } else {
      for (const auto& [part, was_training] : modes) part->train(was_training);  // Parents first.
    }
  };
}

}  // namespace

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, ModelTensors model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  CONVOY_RETURN_IF_ERROR(DropUndefinedAndCheck(model.parameters));
  CONVOY_RETURN_IF_ERROR(DropUndefinedAndCheck(model.buffers));
  CONVOY_RETURN_IF_ERROR(CheckDevices(scaffold.job(), model.parameters));
  CONVOY_RETURN_IF_ERROR(CheckOptimizerTrains(optimizer, model.parameters, options.masters));
  if (!(options.average_decay >= 0 && options.average_decay < 1)) {
    return absl::InvalidArgumentError("An average_decay is below 1, such as 0.999, or 0 for none.");
  }
  if (options.shard_optimizer && options.optimizer_state) {
    return absl::InvalidArgumentError(
        "An optimizer with an optimizer_state cannot be sharded. Turn shard_optimizer off.");
  }
  const auto mode = std::make_shared<EvaluationMode>(model);
  auto replica = std::make_shared<Replica>(scaffold, std::move(model), optimizer, options);
  if (options.shard_optimizer) CONVOY_RETURN_IF_ERROR(replica->ShardOptimizer());
  const std::shared_ptr<MasterState>& masters = replica->masters();
  CONVOY_ASSIGN_OR_RETURN(const std::shared_ptr<State> optimizer_state,
                          MakeOptimizerState(scaffold.job(), optimizer, masters->optimized(),
                                             replica->moments(), options));

  scaffold.AddState(options.model_name, replica);
  if (!masters->empty()) scaffold.AddState(options.model_name + "_masters", masters);
  scaffold.AddState(options.optimizer_name, optimizer_state);
  scaffold.AddState(absl::StrCat("optional/", options.model_name, "_gradient_order"),
                    replica->sync().order());
  scaffold.AddStepListener(replica);
  scaffold.AddStepListener(mode);
  if (const auto& average = replica->average()) {
    scaffold.AddState(options.model_name + "_average", average);
    const SavedNumbers::Fields updates = {{"", average->updates()}};
    scaffold.AddState(options.model_name + "_average_updates",
                      std::make_shared<SavedNumbers>(average, updates));
    scaffold.AddStepListener(average);
  }
  AddSyncSettings(scaffold, options.model_name, options.sync, options.shard_optimizer);
  SetUpProcess(scaffold);
  return DataParallel(std::move(replica));
}

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, torch::nn::Module& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  return Create(scaffold,
                {.parameters = model.named_parameters().pairs(),
                 .buffers = model.named_buffers().pairs(),
                 .set_evaluating = ModeSwitch(model)},
                optimizer, options);
}

DataParallel::DataParallel(std::shared_ptr<Replica> replica) : replica_(std::move(replica)) {}

void DataParallel::Accumulate(const at::Tensor& loss) { replica_->sync().BackwardLocally(loss); }

void DataParallel::SetLearningRate(double rate) { replica_->SetLearningRate(rate); }

std::shared_ptr<Hook> DataParallel::GradientNormsHook(Every every) {
  auto log = std::make_shared<GradientNormLog>(every);
  replica_->AddNormLog(log);
  return log;
}

void DataParallel::Update(Step& step) { ThrowIfFailed(replica_->Update(step)); }

at::Tensor DataParallel::Update(Step& step, const std::function<at::Tensor()>& closure) {
  return replica_->Update(step, closure);
}

}  // namespace convoy
