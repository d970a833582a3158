#include "convoy/torch/exported_model.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/exported/input_check.h"
#include "adapters/torch/exported/package.h"
#include "adapters/torch/exported/ready_gradients.h"
#include "adapters/torch/gate/tensor_gate.h"
#include "convoy/core/status.h"
#include "core/internal/macros.h"

namespace convoy {

struct ExportedModel::Parts {
  // What a graph returns, apart from the buffers.
  struct Results {
    Outputs outputs;
    std::vector<at::Tensor> gradients;
  };

  Parts(Package loaded, c10::Device place);

  // Runs `graph` on a batch that has been checked, and gives the buffers their new values.
  Results Run(const Package::Graph& graph, const std::vector<at::Tensor>& batch) const;
  std::vector<at::Tensor> Call(const Package::Graph& graph,
                               const std::vector<at::Tensor>& batch) const;
  absl::Status CheckTensors() const;

  const Package package;
  const c10::Device device;
  const at::Tensor is_random = at::ones({}, at::dtype(at::kBool).device(device));
  ModelTensors tensors;
  std::vector<at::Tensor> used_parameters;  // Those that package.train gives gradients.
};

namespace {

absl::Status CheckRows(const Package::Graph& graph, int64_t rows) {
  if (rows < graph.min_rows) {
    return absl::InvalidArgumentError(absl::StrCat(
        "A rank's batch has ", rows, " row, but the model needs at least ", graph.min_rows,
        ", as batch norm or a squeeze() may. Choose a size of batch that leaves no single row."));
  }
  if (rows > graph.max_rows.value_or(rows)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "A rank's batch has ", rows, " rows, but the model was compiled for at most ",
        *graph.max_rows, ". Export it with an example of that many rows, or use smaller batches."));
  }
  return absl::OkStatus();
}

}  // namespace

ExportedModel::Parts::Parts(Package loaded, c10::Device place)
    : package(std::move(loaded)), device(place) {
  for (const Package::Tensor& tensor : package.tensors) {
    if (tensor.role == Package::Role::kConstant) continue;
    NamedTensors& kind =
        tensor.role == Package::Role::kBuffer ? tensors.buffers : tensors.parameters;
    for (const std::string& name : tensor.names) kind.emplace_back(name, tensor.value);
  }
  // Each mode has its own graph, so convoy must not switch the ops that they call.
  tensors.set_evaluating = [](bool /*evaluating*/) {};
  for (const size_t index : package.train.gradients) {
    used_parameters.push_back(package.tensors.at(index).value);
  }
}

absl::Status ExportedModel::Parts::CheckTensors() const {
  for (const auto& [names, role, value, dtype, shape] : package.tensors) {
    if (value.scalar_type() != dtype || value.sizes() != at::IntArrayRef(shape) ||
        value.device() != is_random.device() || !value.is_contiguous()) {
      return absl::FailedPreconditionError(
          absl::StrCat("'", names.front(), "' has another dtype, shape, layout or device than the ",
                       "model was compiled for. Change it in Python, and export the model again."));
    }
    if (role == Package::Role::kFrozen && value.requires_grad()) {
      return absl::FailedPreconditionError(
          absl::StrCat("'", names.front(), "' was frozen when the model was exported, so no ",
                       "gradient is computed for it. Unfreeze it in Python, and export again."));
    }
  }
  return absl::OkStatus();
}

std::vector<at::Tensor> ExportedModel::Parts::Call(const Package::Graph& graph,
                                                   const std::vector<at::Tensor>& batch) const {
  ThrowIfFailed(CheckRows(graph, batch.front().size(0)));
  ThrowIfFailed(CheckTensors());
  std::vector<at::Tensor> arguments;
  arguments.reserve(package.tensors.size() + batch.size() + 1);
  for (const Package::Tensor& tensor : package.tensors) arguments.push_back(tensor.value);
  for (const at::Tensor& input : batch) arguments.push_back(input.to(device).contiguous());
  arguments.push_back(is_random);
  for (const at::Tensor& argument : arguments) PassGatesForReading(argument);

  // The graph has its own casts, and its ops need no bookkeeping for autograd.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  return graph.function(std::move(arguments));
}

ExportedModel::Parts::Results ExportedModel::Parts::Run(
    const Package::Graph& graph, const std::vector<at::Tensor>& batch) const {
  const c10::NoGradGuard no_grad;
  Results results{.gradients = std::vector<at::Tensor>(graph.gradients.size())};
  Outputs& outputs = results.outputs;

  if (batch.front().size(0) > 0) {
    std::vector<at::Tensor> returned = Call(graph, batch);
    size_t taken = 0;
    const auto next = [&] { return std::move(returned.at(taken++)); };
    outputs.loss = next();
    outputs.samples = next().item<double>();
    for (const std::string& name : graph.extras) outputs.extras.emplace_back(name, next());
    for (const size_t index : graph.buffers) package.tensors.at(index).value.copy_(next());
    if (outputs.samples != 0) {
      for (at::Tensor& gradient : results.gradients) gradient = next();
      return results;
    }
  }
  // A mean over nothing would be a NaN.
  outputs = {.loss = at::zeros({}, device)};
  for (const std::string& name : graph.extras) {
    outputs.extras.emplace_back(name, at::zeros({}, device));
  }
  return results;
}

ExportedModel::ExportedModel(std::shared_ptr<Parts> parts) : parts_(std::move(parts)) {}

absl::StatusOr<ExportedModel> ExportedModel::Load(const std::filesystem::path& path,
                                                  c10::Device device) {
  CONVOY_ASSIGN_OR_RETURN(Package package, LoadPackage(path, device));
  return ExportedModel(std::make_shared<Parts>(std::move(package), device));
}

absl::StatusOr<c10::DeviceType> ExportedModel::DeviceTypeOf(const std::filesystem::path& path) {
  return DeviceTypeOfPackage(path);
}

const ModelTensors& ExportedModel::tensors() const { return parts_->tensors; }
const std::string& ExportedModel::config() const { return parts_->package.config; }
int64_t ExportedModel::min_rows() const { return parts_->package.train.min_rows; }

std::optional<int64_t> ExportedModel::max_rows() const {
  const std::optional<int64_t> train = parts_->package.train.max_rows;
  const std::optional<int64_t> evaluate = parts_->package.evaluate.max_rows;
  if (train && evaluate) return std::min(train, evaluate);
  return train ? train : evaluate;
}

const std::vector<ExportedModel::Input>& ExportedModel::inputs() const {
  return parts_->package.inputs;
}

std::vector<at::Tensor> ExportedModel::parameters() const {
  std::vector<at::Tensor> trained;
  for (const Package::Tensor& tensor : parts_->package.tensors) {
    if (tensor.role == Package::Role::kParameter) trained.push_back(tensor.value);
  }
  return trained;
}

absl::Status ExportedModel::CheckInputs(const std::vector<at::Tensor>& batch) const {
  return CheckBatch(inputs(), batch);
}

ExportedModel::Outputs ExportedModel::Forward(const std::vector<at::Tensor>& batch) const {
  ThrowIfFailed(CheckInputs(batch));
  auto [outputs, gradients] = parts_->Run(parts_->package.train, batch);
  outputs.loss = WithReadyGradients(outputs.loss, parts_->used_parameters, std::move(gradients));
  return std::move(outputs);
}

ExportedModel::Outputs ExportedModel::Forward(Step& step,
                                              const std::vector<at::Tensor>& batch) const {
  Outputs outputs = Forward(batch);
  step.set_samples(outputs.samples);
  for (const auto& [name, value] : outputs.extras) step.Log(name, value, outputs.samples);
  return outputs;
}

ExportedModel::Outputs ExportedModel::Evaluate(const std::vector<at::Tensor>& batch) const {
  const Package::Graph& graph = parts_->package.evaluate;
  ThrowIfFailed(CheckInputs(batch));
  if (graph.min_rows == 1 || batch.front().size(0) != 1) return parts_->Run(graph, batch).outputs;

  std::vector<at::Tensor> twice;
  twice.reserve(batch.size());
  for (const at::Tensor& row : batch) twice.push_back(at::cat({row, row}));
  Outputs outputs = parts_->Run(graph, twice).outputs;
  outputs.samples /= 2;
  return outputs;
}

}  // namespace convoy
