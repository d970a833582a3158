#include "adapters/torch/script/script_attributes.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <algorithm>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

namespace jit = torch::jit;

// Identifies an attribute by its module's class and its name.
using ClassAttribute = std::pair<const c10::Type*, std::string>;

void FindAssignments(jit::Block& block, std::set<ClassAttribute>& assigned) {
  for (jit::Node* node : block.nodes()) {
    if (node->kind() == c10::prim::SetAttr) {
      assigned.emplace(node->input(0)->type().get(), node->s(c10::attr::name));
    }
    for (jit::Block* inner : node->blocks()) FindAssignments(*inner, assigned);
  }
}

std::set<ClassAttribute> AssignedAttributes(const jit::Module& model) {
  std::set<ClassAttribute> assigned;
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
  // For a container or a string, the pickle of the value that the program gave it at the start.
  std::vector<char> first_pickle;
};

template <typename T>
void ReadNumber(StateReader& reader, const Slot& slot) {
  T number{};
  if (reader.Read(slot.name, number)) slot.Set(number);
}

// Whether values of the type consist of tensors, numbers and strings alone.
bool IsPlainData(const c10::TypePtr& type) {
  using enum c10::TypeKind;
  const c10::TypeKind kind = type->kind();
  if (kind == ListType || kind == DictType || kind == TupleType || kind == OptionalType) {
    return std::ranges::all_of(type->containedTypes(), IsPlainData);
  }
  return kind == TensorType || kind == IntType || kind == FloatType || kind == BoolType ||
         kind == StringType || kind == NoneType;
}

// Whether the type is, or contains, a scripted class with a method that assigns to an attribute.
bool HoldsChangingObject(const c10::TypePtr& type) {
  if (const auto object = type->cast<c10::ClassType>()) {
    if (object->is_module()) return false;
    std::set<ClassAttribute> assigned;
    for (jit::Function* method : object->methods()) {
      if (method->name() == "__init__" || !method->isGraphFunction()) continue;
      FindAssignments(*jit::toGraphFunction(*method).graph()->block(), assigned);
    }
    if (!assigned.empty()) return true;
  }
  return std::ranges::any_of(type->containedTypes(), HoldsChangingObject);
}

bool IsPickled(const Slot& slot) {
  using enum c10::TypeKind;
  const c10::TypeKind kind = slot.kind();
  return kind == ListType || kind == DictType || kind == TupleType || kind == StringType;
}

class SavedAttributes final : public ScriptAttributes {
 public:
  explicit SavedAttributes(const ModelTensors& tensors) {
    for (const NamedTensors* kind : {&tensors.parameters, &tensors.buffers}) {
      for (const auto& [name, tensor] : *kind) registered_.insert(tensor.unsafeGetTensorImpl());
    }
    if (!tensors.parameters.empty()) device_ = tensors.parameters.front().second.device();
  }

  absl::Status Consider(Slot slot, bool is_assigned) {
    const c10::IValue value = slot.Get();
    const bool is_plain = IsPlainData(slot.declared_type());
    if (!is_plain && (is_assigned || HoldsChangingObject(slot.declared_type()))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The script changes '", slot.name, "', a ", slot.declared_type()->annotation_str(),
          ", which a checkpoint cannot hold. Keep that state in tensors, numbers and strings, or "
          "in lists and dictionaries of them."));
    }
    if (!is_plain) return absl::OkStatus();
    if (HoldsRegisteredTensor(value)) {
      // Parameters and buffers are saved with the model. An LSTM, for example, has an attribute
      // that lists its own weights.
      if (is_assigned && value.isTensor()) fixed_.emplace_back(std::move(slot), value.toTensor());
    } else if (IsPickled(slot)) {
      slot.first_pickle = jit::pickle_save(value);
      slots_.push_back(std::move(slot));
    } else if (is_assigned || (value.isTensor() && value.toTensor().defined())) {
      slots_.push_back(std::move(slot));
    }
    return absl::OkStatus();
  }

  absl::Status Save(StateWriter& writer) const override {
    CONVOY_RETURN_IF_ERROR(CheckTensorsStay());
    for (const Slot& slot : slots_) {
      const c10::IValue value = slot.Get();
      const auto write = [&](const auto& data) { writer.WritePerRank(slot.name, data); };
      if (IsPickled(slot)) {
        // Most of these attributes are constants. Leave unchanged ones out, so that a resumed run
        // takes them from the program.
        const std::vector<char> pickle = jit::pickle_save(value);
        if (pickle == slot.first_pickle) continue;
        write(ConstTensorView(pickle.data(), {DType::kU8, {std::ssize(pickle)}}));
      }
      if (value.isTensor()) write(ViewOf(value.toTensor().detach().contiguous()));
      if (value.isInt()) write(value.toInt());
      if (value.isDouble()) write(value.toDouble());
      if (value.isBool()) write(value.toBool());
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (const Slot& slot : slots_) {
      if (IsPickled(slot)) {
        RestorePickle(reader, slot);
      } else if (!reader.Find(slot.name)) {
        // The value was None, or this rank is new and keeps its own.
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

  // Give the evaluation copies, since it may also change the values in place.
  void EvaluationBegins() override {
    before_evaluation_.clear();
    for (const Slot& slot : slots_) {
      const c10::IValue& value = before_evaluation_.emplace_back(slot.Get());
      if (value.isTensor()) slot.Set(value.toTensor().detach().clone());
      if (IsPickled(slot)) slot.Set(value.deepcopy());
    }
  }

  void EvaluationEnds() override {
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].Set(std::move(before_evaluation_[i]));
  }

 private:
  static void RestorePickle(StateReader& reader, const Slot& slot) {
    std::vector<char> pickle = slot.first_pickle;
    if (const std::optional<TensorSpec> spec = reader.Find(slot.name)) {
      pickle.resize(spec->elements());
      if (!reader.Read(slot.name, {pickle.data(), {DType::kU8, {std::ssize(pickle)}}})) return;
    }
    if (pickle != jit::pickle_save(slot.Get())) slot.Set(jit::pickle_load(pickle));
  }

  bool HoldsRegisteredTensor(const c10::IValue& value) const {
    bool found = false;
    value.visit([&](const c10::IValue& part) {
      found |= part.isTensor() && registered_.contains(part.toTensor().unsafeGetTensorImpl());
      return found;
    });
    return found;
  }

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

  std::unordered_set<const void*> registered_;  // The parameters and buffers.
  std::vector<Slot> slots_;
  // The parameters and buffers that the script assigns to. Each must remain the same tensor.
  std::vector<std::pair<Slot, at::Tensor>> fixed_;
  std::vector<c10::IValue> before_evaluation_;
  at::Device device_ = at::kCPU;
};

}  // namespace

absl::StatusOr<std::shared_ptr<ScriptAttributes>> ScriptAttributes::Of(
    const jit::Module& model, const ModelTensors& tensors) {
  auto attributes = std::make_shared<SavedAttributes>(tensors);
  const std::set<ClassAttribute> assigned = AssignedAttributes(model);
  for (const auto& part : model.named_modules()) {
    const c10::ClassTypePtr type = part.value.type();
    for (size_t i = 0; i < type->numAttributes(); ++i) {
      const std::string& name = type->getAttributeName(i);
      CONVOY_RETURN_IF_ERROR(
          attributes->Consider({part.name.empty() ? name : part.name + "." + name, part.value, i},
                               assigned.contains({type.get(), name})));
    }
  }
  return attributes;
}

}  // namespace convoy
