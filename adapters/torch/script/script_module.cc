// The overloads of DataParallel::Create, AddModule, SaveWeights and LoadWeights for a TorchScript
// module, which is not a torch::nn::Module.
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "adapters/torch/model/evaluation_mode.h"
#include "adapters/torch/script/script_attributes.h"
#include "adapters/torch/state/model_state.h"
#include "convoy/torch/data_parallel.h"
#include "convoy/torch/modules.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

constexpr const char* kModeAttribute = "training";

// Whether the block calls an op with a constant that selects training mode. Tracing turns the mode
// into such a constant for each dropout and batch norm.
bool IsFixedInTrainingMode(torch::jit::Block* block) {
  for (torch::jit::Node* node : block->nodes()) {
    if (std::ranges::any_of(node->blocks(), IsFixedInTrainingMode)) return true;
    const c10::FunctionSchema* schema = node->kind().is_aten() ? node->maybeSchema() : nullptr;
    if (schema == nullptr) continue;
    for (size_t i = 0; i < std::min(schema->arguments().size(), node->inputs().size()); ++i) {
      if (!IsModeArgument(schema->arguments()[i])) continue;
      const auto constant = torch::jit::toIValue(node->input(i));
      if (constant && constant->isBool() && constant->toBool()) return true;
      if (constant && constant->isDouble() && constant->toDouble() > 0) return true;
    }
  }
  return false;
}

ModelTensors TensorsOfScript(const torch::jit::Module& model) {
  ModelTensors tensors;
  for (const auto& named : model.named_parameters()) {
    tensors.parameters.emplace_back(named.name, named.value);
  }
  for (const auto& named : model.named_buffers()) {
    tensors.buffers.emplace_back(named.name, named.value);
  }
  return tensors;
}

ModelView ViewOfScript(const torch::jit::Module& model) {
  // The executor would optimize the graph after its first few calls. A resumed run repeats those
  // unoptimized calls at a later step, and so would not be bit-identical.
  torch::jit::setGraphExecutorOptimize(false);

  ModelView view = ModelView::Of(TensorsOfScript(model));
  view.ignores_mode = false;
  for (const auto& named : model.named_modules()) {
    torch::jit::Module part = named.value;
    for (const torch::jit::Method& method : part.get_methods()) {
      view.ignores_mode |= IsFixedInTrainingMode(method.graph()->block());
    }
    if (!part.hasattr(kModeAttribute)) continue;
    view.modes.push_back({.module = named.name,
                          .get = [part] { return part.is_training(); },
                          .set = [part](bool on) mutable { part.setattr(kModeAttribute, on); }});
  }
  return view;
}

void AddAttributes(Scaffold& scaffold, const std::string& model,
                   const std::shared_ptr<ScriptAttributes>& attributes) {
  scaffold.AddState(model + "_attributes", attributes);
  scaffold.AddStepListener(attributes);
}

}  // namespace

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, torch::jit::Module& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  ModelView view = ViewOfScript(model);
  CONVOY_ASSIGN_OR_RETURN(const auto attributes, ScriptAttributes::Of(model, view.tensors));
  CONVOY_ASSIGN_OR_RETURN(DataParallel replica,
                          Assemble(scaffold, std::move(view), optimizer, options));
  AddAttributes(scaffold, options.model_name, attributes);
  return replica;
}

void AddModule(Scaffold& scaffold, const std::string& name, const torch::jit::Module& module) {
  const auto view = std::make_shared<ModelView>(ViewOfScript(module));
  const auto attributes = ScriptAttributes::Of(module, view->tensors);
  if (!attributes.ok()) return scaffold.job().services().ReportFailure(attributes.status());
  const auto state = std::make_shared<ModelState>(scaffold.job(), view);
  ModelState::AddTo(scaffold, name, state, state);
  AddAttributes(scaffold, name, *attributes);
}

absl::Status SaveWeights(const torch::jit::Module& module, const std::filesystem::path& path,
                         const SaveWeightsOptions& options) {
  return SaveWeights(TensorsOfScript(module), path, options);
}

absl::StatusOr<WarmStartReport> LoadWeights(torch::jit::Module& module,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options) {
  return LoadWeights(TensorsOfScript(module), path, options);
}

}  // namespace convoy
