#include "convoy/torch/data_parallel.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <malloc.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/autograd_sync.h"
#include "adapters/torch/optimizer_state.h"
#include "adapters/torch/saved_gradients.h"
#include "adapters/torch/tensor_copies.h"
#include "adapters/torch/tensor_spec.h"
#include "adapters/torch/weight_average.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/finite.h"
#include "core/macros.h"

namespace convoy {
namespace {

constexpr const char* kGeneratorStateName = "torch_rng";

// libtorch's default generator: one for the process, and so for the rank.
class GeneratorState final : public State, public StepListener {
 public:
  // Ranks with one seed would all drop out the same units.
  explicit GeneratorState(int rank) {
    const std::scoped_lock lock(generator_.mutex());
    if (rank > 0) generator_.set_current_seed(generator_.current_seed() + (rank * 0x9e37'79b9ULL));
  }

  absl::Status Save(StateWriter& writer) const override {
    const std::scoped_lock lock(generator_.mutex());
    writer.WritePerRank("cpu", ViewOf(generator_.get_state()));
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    const at::Tensor state = ReadNewTensor(reader, "cpu");
    const std::scoped_lock lock(generator_.mutex());
    if (state.defined()) generator_.set_state(state);  // A new rank keeps its own seed.
    return absl::OkStatus();
  }

  void EvaluationBegins() override {
    const std::scoped_lock lock(generator_.mutex());
    before_evaluation_ = generator_.get_state();
  }

  void EvaluationEnds() override {
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(before_evaluation_);
  }

 private:
  mutable at::Generator generator_ = at::detail::getDefaultCPUGenerator();
  at::Tensor before_evaluation_;
};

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

// Tied weights have several names; the first stands for all.
NamedTensors WithoutRepeats(NamedTensors tensors) {
  std::unordered_set<const void*> seen;
  std::erase_if(tensors, [&](const auto& named) {
    return !seen.insert(named.second.unsafeGetTensorImpl()).second;
  });
  return tensors;
}

absl::Status DropUndefinedAndCheck(NamedTensors& tensors) {
  std::erase_if(tensors, [](const auto& named) { return !named.second.defined(); });
  for (const auto& [name, tensor] : tensors) {
    CONVOY_RETURN_IF_ERROR(Prefix(absl::StrCat("'", name, "': "), SpecOf(tensor).status()));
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

bool IsFinite(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) return true;
  const at::Tensor dense = tensor.contiguous();
  const TensorView view = ViewOf(dense);
  return AllFinite(view.spec().dtype, view.bytes());
}

}  // namespace

class DataParallel::Replica final : public State, public StepListener {
 public:
  Replica(const Scaffold& scaffold, ModelTensors model, torch::optim::Optimizer& optimizer,
          const DataParallelOptions& options)
      : ranks_(scaffold.job().size()),
        model_(std::move(model)),
        distinct_parameters_(WithoutRepeats(model_.parameters)),
        optimizer_(optimizer),
        share_buffers_(options.share_buffers),
        gradient_hooks_(options.gradient_hooks),
        sync_(distinct_parameters_, options.sync, FindSibling(scaffold)) {
    for (const auto& group : optimizer_.param_groups()) {
      first_options_.push_back(group.options().clone());
    }
    if (options.average_decay > 0) {
      average_ = std::make_shared<WeightAverage>(distinct_parameters_, options.average_decay);
    }
    if (options.check_own_gradients) WatchOwnGradients();
  }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica() override {
    for (const auto& [parameter, hook] : own_gradient_checks_) parameter.remove_hook(hook);
  }

  const NamedTensors& distinct_parameters() const { return distinct_parameters_; }
  AutogradSync& sync() { return sync_; }
  const std::shared_ptr<WeightAverage>& average() const { return average_; }

  void SetLearningRate(double rate) {
    auto& groups = optimizer_.param_groups();
    for (size_t i = 0; i < groups.size(); ++i) {
      const double base = i < first_options_.size() ? first_options_.front()->get_lr() : 0;
      groups[i].options().set_lr(base > 0 ? rate * (first_options_[i]->get_lr() / base) : rate);
    }
  }

  void StepBegins(Step& step) override {
    sync_.BeginStep(step);
    if (share_buffers_) buffers_before_.Take(model_.buffers);
  }

  void EvaluationBegins() override {
    buffers_before_.Take(model_.buffers);
    if (model_.set_evaluating) model_.set_evaluating(true);
    had_gradients_ = at::GradMode::is_enabled();
    at::GradMode::set_enabled(false);
  }

  void EvaluationEnds() override {
    at::GradMode::set_enabled(had_gradients_);
    buffers_before_.PutBack();
    buffers_before_ = {};
    if (model_.set_evaluating) model_.set_evaluating(false);
  }

  void StepEnds(bool completed) noexcept override {
    sync_.EndStep();
    if (!completed) sync_.DropGradients();
  }

  absl::Status Update(Step& step) {
    CONVOY_ASSIGN_OR_RETURN(const bool finite, sync_.Settle());
    if (finite) {
      RunGradientHooks(step);
      optimizer_.step();
    } else {
      MarkNotFinite(step);
      buffers_before_.PutBack();  // A NaN would stay in batch-norm statistics for good.
    }
    return FinishUpdate(step, /*updated=*/finite);
  }

  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure) {
    at::Tensor first_loss = optimizer_.step([&] {
      sync_.DropGradients();
      at::Tensor loss = closure().detach().clone();
      if (sync_.Settle().value()) {
        RunGradientHooks(step);
      } else {
        MarkNotFinite(step);
      }
      // The line search must take the same turns on every rank.
      const ReduceOptions mean{
          .op = ReduceOp::kMean, .weight = step.samples(), .label = "the loss"};
      ThrowIfFailed(step.communicator().AllReduce(ViewOf(loss), mean).Wait());
      return loss;
    });
    ThrowIfFailed(FinishUpdate(step, /*updated=*/true));
    return first_loss;
  }

  absl::Status Save(StateWriter& writer) const override {
    for (const auto& [name, tensor] : model_.parameters) {
      WriteTensor(writer, name, tensor, {.must_be_finite = true});
    }
    for (const auto& [name, tensor] : model_.buffers) WriteTensor(writer, name, tensor);
    SaveGradients(writer, distinct_parameters_, sync_.replicated(), ranks_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (const auto& [name, tensor] : model_.parameters) ReadTensorInto(reader, name, tensor);
    for (const auto& [name, tensor] : model_.buffers) ReadTensorInto(reader, name, tensor);
    CONVOY_ASSIGN_OR_RETURN(const bool replicated,
                            RestoreGradients(reader, distinct_parameters_, ranks_));
    sync_.set_replicated(replicated);
    return absl::OkStatus();
  }

 private:
  static const AutogradSync* FindSibling(const Scaffold& scaffold) {
    for (const auto& [name, state] : scaffold.states()) {
      if (const auto* replica = dynamic_cast<const Replica*>(state.get())) return &replica->sync_;
    }
    return nullptr;
  }

  void WatchOwnGradients() {
    for (const auto& named : distinct_parameters_) {
      if (!named.second.requires_grad()) continue;
      const auto check = [this, name = named.first](const at::Tensor& gradient) {
        if (own_bad_gradient_.empty() && !IsFinite(gradient)) own_bad_gradient_ = name;
      };
      own_gradient_checks_.emplace_back(named.second, named.second.register_hook(check));
    }
  }

  // The first is the first that the backward pass reaches, and so the nearest to the cause.
  void MarkNotFinite(Step& step) const {
    if (!own_bad_gradient_.empty() && step.samples() > 0) {
      step.MarkGradientsNotFinite(own_bad_gradient_, /*is_own=*/true);
      return;
    }
    const auto bad = std::find_if(distinct_parameters_.rbegin(), distinct_parameters_.rend(),
                                  [](const auto& named) { return !IsFinite(named.second.grad()); });
    step.MarkGradientsNotFinite(bad == distinct_parameters_.rend() ? "" : bad->first);
  }

  void RunGradientHooks(Step& step) const {
    if (gradient_hooks_.empty()) return;
    NamedTensors gradients;
    for (const auto& [name, parameter] : distinct_parameters_) {
      if (parameter.grad().defined()) gradients.emplace_back(name, parameter.grad());
    }
    const c10::NoGradGuard no_grad;
    for (const GradientHook& hook : gradient_hooks_) hook(step, gradients);
  }

  absl::Status FinishUpdate(Step& step, bool updated) {
    sync_.DropGradients();
    own_bad_gradient_.clear();
    if (updated && average_) average_->Update();
    if (!share_buffers_ || model_.buffers.empty()) return absl::OkStatus();
    std::vector<TensorView> buffers;
    for (const auto& [name, buffer] : model_.buffers) {
      // Any other is an expanded constant, which nothing can update in place.
      if (buffer.is_non_overlapping_and_dense()) buffers.push_back(MemoryOf(buffer));
    }
    return step.communicator().Broadcast(buffers).Wait();
  }

  const int ranks_;
  const ModelTensors model_;
  const NamedTensors distinct_parameters_;
  torch::optim::Optimizer& optimizer_;
  const bool share_buffers_;
  const std::vector<GradientHook> gradient_hooks_;
  AutogradSync sync_;
  std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> first_options_;  // By group.
  std::shared_ptr<WeightAverage> average_;
  TensorCopies buffers_before_;  // The current step or evaluation.
  bool had_gradients_ = true;    // Before the current evaluation.
  std::vector<std::pair<at::Tensor, unsigned>> own_gradient_checks_;
  std::string own_bad_gradient_;  // Since the last Update.
};

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, ModelTensors model,
                                                  torch::optim::Optimizer& optimizer,
                                                  DataParallelOptions options) {
  CONVOY_RETURN_IF_ERROR(DropUndefinedAndCheck(model.parameters));
  CONVOY_RETURN_IF_ERROR(DropUndefinedAndCheck(model.buffers));
  CONVOY_RETURN_IF_ERROR(CheckOptimizerTrains(optimizer, model.parameters));
  if (!(options.average_decay >= 0 && options.average_decay < 1)) {
    return absl::InvalidArgumentError("An average_decay is below 1, such as 0.999, or 0 for none.");
  }
  auto replica = std::make_shared<Replica>(scaffold, std::move(model), optimizer, options);
  if (!options.optimizer_state) {
    CONVOY_ASSIGN_OR_RETURN(
        options.optimizer_state,
        MakeOptimizerState(scaffold.job(), optimizer, replica->distinct_parameters(), options));
  }

  scaffold.AddState(options.model_name, replica);
  scaffold.AddState(options.optimizer_name, options.optimizer_state);
  scaffold.AddStepListener(replica);
  if (const auto& average = replica->average()) {
    scaffold.AddState(options.model_name + "_average", average);
    scaffold.AddVariable(options.model_name + "_average_updates", average->updates());
    scaffold.AddStepListener(average);
  }
  if (std::ranges::count(scaffold.states(), kGeneratorStateName, &Scaffold::NamedState::name) ==
      0) {
    const auto generator = std::make_shared<GeneratorState>(scaffold.job().rank());
    scaffold.AddState(kGeneratorStateName, generator);
    scaffold.AddStepListener(generator);
    at::set_num_threads(scaffold.job().compute_threads());
    KeepFreedMemory();
  }
  return DataParallel(std::move(replica));
}

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, torch::nn::Module& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  DataParallelOptions options) {
  return Create(scaffold,
                {.parameters = model.named_parameters().pairs(),
                 .buffers = model.named_buffers().pairs(),
                 .set_evaluating = ModeSwitch(model)},
                optimizer, std::move(options));
}

DataParallel::DataParallel(std::shared_ptr<Replica> replica) : replica_(std::move(replica)) {}

void DataParallel::Accumulate(const at::Tensor& loss) { replica_->sync().BackwardLocally(loss); }

void DataParallel::SetLearningRate(double rate) { replica_->SetLearningRate(rate); }

void DataParallel::Update(Step& step) { ThrowIfFailed(replica_->Update(step)); }

at::Tensor DataParallel::Update(Step& step, const std::function<at::Tensor()>& closure) {
  return replica_->Update(step, closure);
}

}  // namespace convoy
