// The Updater for libtorch's SGD, Adam and AdamW without sharding. It computes what their step()
// would in a few kernels, and keeps the moments in Optimizer::state(), where step() keeps them.
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "adapters/torch/state/state_key.h"
#include "adapters/torch/tensor_spec.h"
#include "adapters/torch/update/stock_rules.h"
#include "adapters/torch/update/whole_updater.h"
#include "core/internal/macros.h"
#include "optimizer/internal/fused_update.h"

namespace convoy {
namespace {

class FusedUpdater final : public WholeUpdater {
 public:
  explicit FusedUpdater(const UpdatedModel& model)
      : WholeUpdater(model),
        optimized_(model.optimizer, model.masters.optimized()),
        update_(model.kernels, model.check, model.parameters.size(),
                [this](size_t index) { TakeBack(index); }),
        staged_(model.parameters.size()),
        momentum_updates_(model.parameters.size()) {}

  bool obeys_verdict() const override { return true; }

  absl::Status Apply(bool unscales) override {
    const c10::NoGradGuard no_grad;
    const absl::Cleanup unstage = [this] { std::ranges::fill(staged_, Staged()); };
    CONVOY_RETURN_IF_ERROR(update_.Begin(unscales));
    CONVOY_RETURN_IF_ERROR(optimized_.ForEach([this](size_t index, const UpdateRule& rule) {
      Add(index, rule);
      return absl::OkStatus();
    }));
    CONVOY_RETURN_IF_ERROR(update_.End());
    for (size_t i = 0; i < staged_.size(); ++i) Publish(i);
    model_.masters.NoteRounded();
    return absl::OkStatus();
  }

  absl::Status Settle() override { return update_.Settle(); }

  void Forget() override {
    update_.Forget();
    std::ranges::fill(momentum_updates_, 0);
  }

 private:
  // The tensors that Apply holds for one parameter.
  struct Staged {
    // The tensor that the kernel writes, or a dense copy of it. Undefined if there is no update.
    at::Tensor weights;
    at::Tensor gradient;
    bool rounds_master = false;  // Whether the kernel writes both the master and the parameter.
  };

  // A parameter's entry in the optimizer's state.
  struct Entry {
    int64_t& updates;
    std::array<at::Tensor*, 3> moments{};
  };

  const at::Tensor& ParameterAt(size_t index) const { return model_.parameters[index].second; }
  const at::Tensor& OptimizedAt(size_t index) const {
    return model_.masters.optimized()[index].second;
  }
  bool is_sgd() const { return typeid(model_.optimizer) == typeid(torch::optim::SGD); }

  // Returns false if the parameter has no gradient.
  bool Stage(size_t index) {
    const at::Tensor& parameter = ParameterAt(index);
    const at::Tensor& optimized = OptimizedAt(index);
    const at::Tensor& gradient = optimized.grad().defined() ? optimized.grad() : parameter.grad();
    Staged& staged = staged_[index];
    if (!gradient.defined() || staged.weights.defined()) return gradient.defined();
    staged.rounds_master = !optimized.is_same(parameter) && gradient.element_size() == 2 &&
                           parameter.is_non_overlapping_and_dense() &&
                           HasLayoutOf(optimized, parameter);
    const at::Tensor& written = staged.rounds_master ? parameter : optimized;
    staged.weights = written.is_non_overlapping_and_dense() ? written : written.contiguous();
    staged.gradient = InLayoutOf(gradient, staged.weights, written.scalar_type());
    return true;
  }

  void Add(size_t index, const UpdateRule& rule) {
    if (!Stage(index)) return;
    const Staged& staged = staged_[index];
    FusedUpdate::Target target{.index = index,
                               .weights = MemoryOf(staged.weights),
                               .gradient = MemoryOf(staged.gradient).bytes.data()};
    if (staged.rounds_master) target.master = MemoryOf(OptimizedAt(index)).bytes.data();
    if (CountMoments(rule) > 0) {
      const Entry entry = EntryOf(index);
      const auto dtype = target.weights.dtype == DType::kF64 ? at::kDouble : at::kFloat;
      for (size_t i = 0; i < CountMoments(rule); ++i) {
        at::Tensor& moment = *entry.moments.at(i);
        moment = moment.defined() ? InLayoutOf(moment, staged.weights, dtype)
                                  : at::zeros_like(staged.weights, dtype);
        target.moments.at(i) = MemoryOf(moment).bytes.data();
      }
      target.number = ++entry.updates;
    }
    update_.Add(rule, target);
  }

  // Creates the entry if there is none.
  Entry EntryOf(size_t index) {
    const auto state_of = [&]<typename State>(std::type_identity<State>) -> State& {
      auto& states = model_.optimizer.state();
      auto& state = states[KeyIn(states, OptimizedAt(index))];
      if (!state) state = std::make_unique<State>();
      return dynamic_cast<State&>(*state);
    };
    const auto of_adam = [](auto& state) {
      return Entry{state.step(), {&state.exp_avg(), &state.exp_avg_sq(), &state.max_exp_avg_sq()}};
    };
    if (typeid(model_.optimizer) == typeid(torch::optim::Adam)) {
      return of_adam(state_of(std::type_identity<torch::optim::AdamParamState>()));
    }
    if (!is_sgd()) return of_adam(state_of(std::type_identity<torch::optim::AdamWParamState>()));
    // SGD does not count its updates, and it matters only whether there has been one.
    at::Tensor& buffer =
        state_of(std::type_identity<torch::optim::SGDParamState>()).momentum_buffer();
    int64_t& updates = momentum_updates_[index];
    updates = buffer.defined() ? std::max<int64_t>(updates, 1) : 0;
    return {updates, {&buffer}};
  }

  void TakeBack(size_t index) {
    auto& states = model_.optimizer.state();
    if (--EntryOf(index).updates <= 0) states.erase(KeyIn(states, OptimizedAt(index)));
  }

  // Finishes what the kernel could not write in place.
  void Publish(size_t index) {
    const Staged& staged = staged_[index];
    if (!staged.weights.defined()) return;
    const at::Tensor& parameter = ParameterAt(index);
    const at::Tensor& optimized = OptimizedAt(index);
    if (!staged.rounds_master && !staged.weights.is_same(optimized))
      optimized.copy_(staged.weights);
    if (!staged.rounds_master && !optimized.is_same(parameter)) {
      parameter.copy_(optimized);
    } else if (staged.rounds_master || !is_sgd()) {
      // Like libtorch's Adam, and unlike its SGD, make autograd refuse a graph of the old weights.
      parameter.unsafeGetTensorImpl()->bump_version();
    }
  }

  const OptimizedTensors optimized_;
  FusedUpdate update_;
  std::vector<Staged> staged_;
  std::vector<int64_t> momentum_updates_;
};

}  // namespace

std::unique_ptr<Updater> MakeFusedUpdater(const UpdatedModel& model) {
  return std::make_unique<FusedUpdater>(model);
}

}  // namespace convoy
