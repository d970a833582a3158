// DataParallel for a TorchScript module, which is no torch::nn::Module.
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <memory>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/torch/data_parallel.h"
#include "core/macros.h"

namespace convoy {
namespace {

namespace jit = torch::jit;

constexpr const char* kModeAttribute = "training";

// An attribute's name within a class of module.
using Member = std::pair<const c10::Type*, std::string>;

void FindAssignments(jit::Block& block, std::set<Member>& assigned) {
  for (jit::Node* node : block.nodes()) {
    if (node->kind() == c10::prim::SetAttr) {
      assigned.emplace(node->input(0)->type().get(), node->s(c10::attr::name));
    }
    for (jit::Block* inner : node->blocks()) FindAssignments(*inner, assigned);
  }
}

std::set<Member> AssignedMembers(const jit::Module& model) {
  std::set<Member> assigned;
  for (const jit::Module& part : model.modules()) {
    for (const jit::Method& method : part.get_methods()) {
      FindAssignments(*method.graph()->block(), assigned);
    }
  }
  return assigned;
}

struct Slot {
  c10::IValue Get() const { return owner._ivalue()->getSlot(index); }
  void Set(c10::IValue value) const { owner._ivalue()->setSlot(index, std::move(value)); }
  c10::TypePtr declared_type() const { return owner.type()->getAttribute(index); }
  bool is_optional() const { return declared_type()->kind() == c10::TypeKind::OptionalType; }
  c10::TypeKind kind() const {
    return (is_optional() ? declared_type()->containedType(0) : declared_type())->kind();
  }

  std::string name;
  jit::Module owner;
  size_t index = 0;
};

template <typename T>
void ReadNumber(StateReader& reader, const Slot& slot) {
  T number{};
  if (reader.Read(slot.name, number)) slot.Set(number);
}

// What a script changes besides its parameters and buffers: tensor attributes, and the numbers that
// its code assigns to. They are each rank's own, and an evaluation leaves them as they were.
class ScriptAttributes final : public State, public StepListener {
 public:
  ScriptAttributes(const jit::Module& model, const ModelTensors& tensors) {
    std::unordered_set<const void*> registered;
    for (const NamedTensors* kind : {&tensors.parameters, &tensors.buffers}) {
      for (const auto& [name, tensor] : *kind) registered.insert(tensor.unsafeGetTensorImpl());
    }
    if (!tensors.parameters.empty()) device_ = tensors.parameters.front().second.device();

    const std::set<Member> assigned = AssignedMembers(model);
    for (const auto& part : model.named_modules()) {
      const c10::ClassTypePtr type = part.value.type();
      for (size_t i = 0; i < type->numAttributes(); ++i) {
        const std::string& name = type->getAttributeName(i);
        Slot slot{part.name.empty() ? name : part.name + "." + name, part.value, i};
        const c10::IValue value = slot.Get();
        const bool is_assigned = assigned.contains({type.get(), name});
        if (value.isTensor() && registered.contains(value.toTensor().unsafeGetTensorImpl())) {
          if (is_assigned) fixed_.emplace_back(std::move(slot), value.toTensor());
        } else if (is_assigned || (value.isTensor() && value.toTensor().defined())) {
          slots_.push_back(std::move(slot));
        }
      }
    }
  }

  absl::Status CheckTypes() const {
    using enum c10::TypeKind;
    for (const Slot& slot : slots_) {
      const c10::TypeKind kind = slot.kind();
      if (kind == TensorType || kind == IntType || kind == FloatType || kind == BoolType) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "The script assigns to '", slot.name, "', a ", slot.declared_type()->annotation_str(),
          ", which a checkpoint cannot hold. Keep that state in tensors or numbers."));
    }
    return absl::OkStatus();
  }

  absl::Status Save(StateWriter& writer) const override {
    CONVOY_RETURN_IF_ERROR(CheckTensorsStay());
    for (const Slot& slot : slots_) {
      const c10::IValue value = slot.Get();
      const auto write = [&](const auto& data) { writer.WritePerRank(slot.name, data); };
      if (value.isTensor()) write(ViewOf(value.toTensor().detach().contiguous()));
      if (value.isInt()) write(value.toInt());
      if (value.isDouble()) write(value.toDouble());
      if (value.isBool()) write(value.toBool());
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (const Slot& slot : slots_) {
      if (!reader.Find(slot.name)) {  // It was None, or this rank is new and keeps what it has.
        if (slot.is_optional()) slot.Set(c10::IValue());
      } else if (slot.kind() == c10::TypeKind::TensorType) {
        const c10::IValue old = slot.Get();
        const at::Tensor like = old.isTensor() ? old.toTensor() : at::Tensor();
        slot.Set(
            ReadNewTensor(reader, slot.name, like).to(like.defined() ? like.device() : device_));
      } else if (slot.kind() == c10::TypeKind::IntType) {
        ReadNumber<int64_t>(reader, slot);
      } else if (slot.kind() == c10::TypeKind::FloatType) {
        ReadNumber<double>(reader, slot);
      } else {
        ReadNumber<bool>(reader, slot);
      }
    }
    return absl::OkStatus();
  }

  void StepBegins(Step& /*step*/) override { ThrowIfFailed(CheckTensorsStay()); }

  // The evaluation gets copies, which it may change in place too.
  void EvaluationBegins() override {
    before_evaluation_.clear();
    for (const Slot& slot : slots_) {
      const c10::IValue& value = before_evaluation_.emplace_back(slot.Get());
      if (value.isTensor()) slot.Set(value.toTensor().detach().clone());
    }
  }

  void EvaluationEnds() override {
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].Set(std::move(before_evaluation_[i]));
  }

 private:
  absl::Status CheckTensorsStay() const {
    for (const auto& [slot, tensor] : fixed_) {
      if (const c10::IValue now = slot.Get(); now.isTensor() && now.toTensor().is_same(tensor)) {
        continue;
      }
      return absl::InvalidArgumentError(
          absl::StrCat("The script has replaced '", slot.name,
                       "' by a new tensor, which would be neither shared nor saved. Have it "
                       "update the old one in place, as copy_ does."));
    }
    return absl::OkStatus();
  }

  std::vector<Slot> slots_;
  std::vector<std::pair<Slot, at::Tensor>> fixed_;  // Parameters and buffers that it assigns to.
  std::vector<c10::IValue> before_evaluation_;
  at::Device device_ = at::kCPU;
};

// Remembers each submodule's mode, since some may be in evaluation mode during training too.
std::function<void(bool)> ModeSwitch(const jit::Module& model) {
  std::vector<std::pair<jit::Module, bool>> modes;
  for (const jit::Module& part : model.modules()) {
    if (part.hasattr(kModeAttribute)) modes.emplace_back(part, true);
  }
  return [modes](bool evaluating) mutable {
    // In two passes, since a submodule may occur twice.
    if (evaluating) {
      for (auto& [part, was_training] : modes) was_training = part.is_training();
    }
    for (auto& [part, was_training] : modes)
      part.setattr(kModeAttribute, was_training && !evaluating);
  };
}

}  // namespace

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, jit::Module& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  const DataParallelOptions& options) {
  // The executor would rewrite the graph after its first calls. A resumed run, which makes those
  // again, would then get other bits.
  jit::setGraphExecutorOptimize(false);

  ModelTensors tensors{.set_evaluating = ModeSwitch(model)};
  for (const auto& named : model.named_parameters()) {
    tensors.parameters.emplace_back(named.name, named.value);
  }
  for (const auto& named : model.named_buffers())
    tensors.buffers.emplace_back(named.name, named.value);
  const auto attributes = std::make_shared<ScriptAttributes>(model, tensors);
  CONVOY_RETURN_IF_ERROR(attributes->CheckTypes());

  CONVOY_ASSIGN_OR_RETURN(DataParallel replica,
                          Create(scaffold, std::move(tensors), optimizer, options));
  scaffold.AddState(options.model_name + "_attributes", attributes);
  scaffold.AddStepListener(attributes);
  return replica;
}

}  // namespace convoy
