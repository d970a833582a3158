#include "adapters/torch/blocks/recomputation.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/engine.h>

#include <limits>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "adapters/torch/state/generator_state.h"
#include "convoy/torch/autocast.h"

namespace convoy {
namespace {

constexpr size_t kNotSaved = std::numeric_limits<size_t>::max();

thread_local Recomputation* capturing_pass = nullptr;
thread_local int repetitions_under_way = 0;

// Stands in the graph for one saved tensor.
class DroppedTensor final : public torch::autograd::SavedVariableHooks {
 public:
  explicit DroppedTensor(std::shared_ptr<Recomputation> pass) : pass_(std::move(pass)) {}
  DroppedTensor(const DroppedTensor&) = delete;
  DroppedTensor& operator=(const DroppedTensor&) = delete;
  ~DroppedTensor() override {
    if (number_ != kNotSaved) pass_->Drop(number_);
  }

  void call_pack_hook(const at::Tensor& tensor) override { number_ = pass_->Save(tensor); }
  at::Tensor call_unpack_hook() override { return pass_->Load(number_); }

 private:
  const std::shared_ptr<Recomputation> pass_;
  size_t number_ = kNotSaved;
};

// libtorch takes the hooks for saved tensors from its engine, where Python puts its own too.
class RecomputingEngine final : public torch::autograd::Engine {
 public:
  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    if (capturing_pass == nullptr) return nullptr;
    return std::make_unique<DroppedTensor>(capturing_pass->shared_from_this());
  }
};

}  // namespace

void Recomputation::Install() {
  static const bool kIsInstalled = [] {
    using torch::autograd::Engine;
    if (&Engine::get_default_engine() != &Engine::get_base_engine()) return false;
    torch::autograd::set_default_engine_stub([]() -> Engine& {
      static auto* const kEngine = new RecomputingEngine;  // Its threads outlast main.
      return *kEngine;
    });
    return true;
  }();
  if (kIsInstalled) return;
  ThrowIfFailed(absl::FailedPreconditionError(
      "A block cannot recompute in a process that has imported Python's torch, which has an "
      "autograd engine of its own. Turn `recompute` off."));
}

bool Recomputation::IsRepeating() { return repetitions_under_way > 0; }

Recomputation::Recomputation(Pass pass) : pass_(std::move(pass)) {
  for (const at::Tensor& input : pass_.inputs) {
    versions_.push_back(input._version());
    if (!input.is_cpu()) device_ = input.device();
  }
  autocast_ = ReadAutocast(device_.type());
  const auto note = [this](const at::Generator& generator) {
    generators_.emplace_back(generator, StateOfGenerator(generator));
  };
  note(at::globalContext().defaultGenerator(at::kCPU));
  if (!device_.is_cpu()) note(at::globalContext().defaultGenerator(device_));
  buffers_.Take(pass_.buffers);
}

std::shared_ptr<void> Recomputation::Capture() {
  return {nullptr,
          [outer = std::exchange(capturing_pass, this)](void*) { capturing_pass = outer; }};
}

void Recomputation::Refuse(const char* problem) const {
  throw absl::BadStatusOrAccess(absl::FailedPreconditionError(
      absl::StrCat("The block of ", pass_.name, " cannot be recomputed, since ", problem,
                   ". Change that, or turn its `recompute` off.")));
}

void Recomputation::CheckInputs() const {
  for (size_t i = 0; i < versions_.size(); ++i) {
    if (pass_.inputs[i]._version() == versions_[i]) continue;
    Refuse("one of its arguments or parameters was changed in place");
  }
}

size_t Recomputation::Save(const at::Tensor& tensor) {
  if (!is_repeating_) {
    saved_.push_back({.shape = tensor.sizes().vec()});
    return saved_.size() - 1;
  }
  if (repeated_ == saved_.size() || tensor.sizes() != at::IntArrayRef(saved_[repeated_].shape)) {
    Refuse("its second forward pass has run other ops than its first");
  }
  if (Saved& saved = saved_[repeated_++]; saved.is_needed) {
    saved.value = tensor.detach();
    saved.version = tensor._version();
  }
  return kNotSaved;  // The repetition's own graph is dropped.
}

at::Tensor Recomputation::Load(size_t number) {
  if (number == kNotSaved || capturing_pass == this) Refuse("it makes a backward pass of its own");
  if (!saved_[number].value.defined()) Repeat();
  if (saved_[number].value._version() != saved_[number].version) {
    Refuse("it changes a tensor in place that its backward pass needs");
  }
  return saved_[number].value;
}

void Recomputation::Drop(size_t number) { saved_[number] = {saved_[number].shape, false}; }

void Recomputation::Repeat() {
  CheckInputs();
  TensorCopies buffers_now;
  buffers_now.Take(pass_.buffers);
  const auto swap_generators = [this] {
    for (auto& [generator, state] : generators_) {
      at::Tensor other = StateOfGenerator(generator);
      SetGeneratorState(generator, std::exchange(state, std::move(other)));
    }
  };
  const auto first_states = generators_;
  swap_generators();
  buffers_.PutBack();
  is_repeating_ = true;
  repeated_ = 0;
  ++repetitions_under_way;
  const absl::Cleanup restore = [&] {
    --repetitions_under_way;
    is_repeating_ = false;
    buffers_now.PutBack();
    swap_generators();
    generators_ = first_states;
  };

  const c10::AutoGradMode with_gradients(true);
  const Autocast autocast(device_, autocast_.dtype, autocast_.enabled);
  const std::shared_ptr<void> capture = Capture();
  pass_.again();
  if (repeated_ != saved_.size())
    Refuse("its second forward pass has run other ops than its first");
}

}  // namespace convoy
