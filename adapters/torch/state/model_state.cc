#include "adapters/torch/state/model_state.h"

#include <ATen/ops/zeros.h>

#include <utility>

#include "adapters/torch/blocks/sliced_state.h"
#include "adapters/torch/model/evaluation_mode.h"
#include "adapters/torch/model/module_tensors.h"
#include "adapters/torch/model/tied_names.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/macros.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

std::string TrainedKey(const std::string& parameter) { return "requires_grad/" + parameter; }
std::string ModeKey(const ModelView::Mode& mode) { return "training/" + mode.module; }
std::string SizeKey(const std::string& buffer) { return "elements/" + buffer; }

ProgramValues::Values ValuesOfModel(const ModelView& model) {
  ProgramValues::Values values;
  for (const auto& [name, parameter] : model.tensors.parameters) {
    values[TrainedKey(name)] = parameter.requires_grad() ? 1 : 0;
  }
  for (const auto& [name, buffer] : model.tensors.buffers) {
    values[SizeKey(name)] = static_cast<double>(buffer.numel());
  }
  for (const ModelView::Mode& mode : model.modes) values[ModeKey(mode)] = mode.get() ? 1 : 0;
  return values;
}

// Sets which parameters are trained and which modules are in training mode.
void SetFlags(const ModelView& model, const std::function<double(const std::string&)>& value_of) {
  for (const auto& [name, parameter] : model.tensors.parameters) {
    const bool is_trained = value_of(TrainedKey(name)) != 0;
    if (parameter.requires_grad() != is_trained) parameter.set_requires_grad(is_trained);
  }
  model.SetModes([&](size_t i) { return value_of(ModeKey(model.modes[i])) != 0; });
}

}  // namespace

ModelState::ModelState(Job& job, std::shared_ptr<const ModelView> model, bool lend)
    : model_(std::move(model)),
      lend_(lend),
      values_(std::make_shared<ProgramValues>(
          job, [view = model_] { return ValuesOfModel(*view); },
          [view = model_](const ProgramValues::Values& values) {
            SetFlags(*view, [&](const std::string& key) { return values.at(key); });
          })) {}

void ModelState::AddTo(Scaffold& scaffold, const std::string& name,
                       const std::shared_ptr<ModelState>& model, std::shared_ptr<State> state) {
  scaffold.AddStepListener(model);
  AddSlicedParameters(scaffold, name, model->model_->tensors.parameters);
  ProgramValues::AddTo(scaffold, name, model->values_);
  scaffold.AddState(name, std::move(state));
  for (std::vector<std::string>& group : TiedNames(TensorsOf(model->model_->tensors))) {
    for (std::string& member : group) member = JoinNames(name, member);
    scaffold.contents().saved.tied.push_back(std::move(group));
  }
  scaffold.AddStepListener(std::make_shared<EvaluationMode>(model->model_));
}

absl::Status ModelState::Save(StateWriter& writer) const {
  CONVOY_RETURN_IF_ERROR(model_->CheckTensorsStay());
  // A frozen parameter may hold an infinity on purpose, as an attention mask does.
  for (const auto& [name, parameter] : model_->tensors.parameters) {
    HeldTensor::Of(parameter).Write(writer, name,
                                    {.must_be_finite = parameter.requires_grad(), .lend = lend_});
  }
  // Buffers may differ between ranks, since a forward pass updates them from the rank's own data.
  for (const auto& [name, buffer] : model_->tensors.buffers) {
    WriteTensor(writer, name, buffer, {.may_differ = true});
  }
  return absl::OkStatus();
}

absl::Status ModelState::Restore(StateReader& reader) {
  ResizeBuffers(reader);
  std::vector<std::pair<std::string, HeldTensor>> parameters;
  for (const auto& [name, parameter] : model_->tensors.parameters) {
    parameters.emplace_back(name, HeldTensor::Of(parameter));
  }
  ReadHeldTensors(reader, parameters);
  ReadTensorsInto(reader, model_->tensors.buffers);
  SetFlags(*model_, [this](const std::string& key) { return values_->Choose(key); });
  return absl::OkStatus();
}

// Gives a buffer its saved shape if its size changed during the run. If the program itself now
// starts with another size, the checkpoint does not fit, and reading the buffer reports that.
void ModelState::ResizeBuffers(const StateReader& reader) const {
  for (const auto& [name, buffer] : model_->tensors.buffers) {
    const std::optional<TensorSpec> spec = reader.Find(name);
    if (!spec || buffer.sizes() == at::IntArrayRef(spec->shape)) continue;
    const double given = values_->given(SizeKey(name));
    const std::optional<ProgramValues::Saved> saved = values_->saved(SizeKey(name));
    const bool has_changed = static_cast<double>(spec->elements()) != given ||
                             static_cast<double>(buffer.numel()) != given;
    if (given == (saved ? saved->given : 0) && has_changed) {
      buffer.set_data(at::zeros(spec->shape, OptionsFor(name, *spec).device(buffer.device())));
    }
  }
}

}  // namespace convoy
