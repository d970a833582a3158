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
#include "adapters/torch/tensor_spec.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/macros.h"

namespace convoy {
namespace {

constexpr const char* kGeneratorStateName = "torch_rng";

// libtorch's default generator: one for the process, and so for the rank.
class GeneratorState final : public State {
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

 private:
  mutable at::Generator generator_ = at::detail::getDefaultCPUGenerator();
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

}  // namespace

class DataParallel::Replica final : public State, public StepListener {
 public:
  Replica(ModelTensors model, torch::optim::Optimizer& optimizer,
          const DataParallelOptions& options)
      : model_(std::move(model)),
        distinct_parameters_(WithoutRepeats(model_.parameters)),
        optimizer_(optimizer),
        share_buffers_(options.share_buffers),
        sync_(distinct_parameters_, options.bucket_bytes) {}

  const NamedTensors& distinct_parameters() const { return distinct_parameters_; }
  AutogradSync& sync() { return sync_; }

  void StepBegins(Step& step) override { sync_.BeginStep(step); }

  void StepEnds(bool completed) noexcept override {
    sync_.EndStep();
    if (!completed) sync_.DropGradients();
  }

  absl::Status Update(Step& step) {
    CONVOY_ASSIGN_OR_RETURN(const bool finite, sync_.Settle());
    if (finite) {
      optimizer_.step();
    } else {
      step.MarkGradientsNotFinite();
    }
    return FinishUpdate(step);
  }

  at::Tensor Update(Step& step, const std::function<at::Tensor()>& closure) {
    at::Tensor first_loss = optimizer_.step([&] {
      sync_.DropGradients();
      at::Tensor loss = closure().detach().clone();
      if (!sync_.Settle().value()) step.MarkGradientsNotFinite();
      // The line search must take the same turns on every rank.
      const ReduceOptions mean{
          .op = ReduceOp::kMean, .weight = step.samples(), .label = "the loss"};
      ThrowIfFailed(step.communicator().AllReduce(ViewOf(loss), mean).Wait());
      return loss;
    });
    ThrowIfFailed(FinishUpdate(step));
    return first_loss;
  }

  absl::Status Save(StateWriter& writer) const override {
    for (const auto& [name, tensor] : model_.parameters) {
      WriteTensor(writer, name, tensor, {.must_be_finite = true});
    }
    for (const auto& [name, tensor] : model_.buffers) WriteTensor(writer, name, tensor);
    // There are some only where a program accumulates them over several steps.
    for (const auto& [name, parameter] : distinct_parameters_) {
      if (!parameter.grad().defined()) continue;
      writer.WritePerRank(name + "/grad", ViewOf(parameter.grad().contiguous()));
    }
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    for (const auto& [name, tensor] : model_.parameters) ReadTensorInto(reader, name, tensor);
    for (const auto& [name, tensor] : model_.buffers) ReadTensorInto(reader, name, tensor);
    for (const auto& [name, parameter] : distinct_parameters_) {
      parameter.mutable_grad() = ReadNewTensor(reader, name + "/grad", parameter);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status FinishUpdate(Step& step) {
    sync_.DropGradients();
    if (!share_buffers_ || model_.buffers.empty()) return absl::OkStatus();
    std::vector<TensorView> buffers;
    for (const auto& [name, buffer] : model_.buffers) {
      // Any other is an expanded constant, which nothing can update in place.
      if (buffer.is_non_overlapping_and_dense()) buffers.push_back(MemoryOf(buffer));
    }
    return step.communicator().Broadcast(buffers).Wait();
  }

  const ModelTensors model_;
  const NamedTensors distinct_parameters_;
  torch::optim::Optimizer& optimizer_;
  const bool share_buffers_;
  AutogradSync sync_;
};

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold, ModelTensors model,
                                                  torch::optim::Optimizer& optimizer,
                                                  DataParallelOptions options) {
  CONVOY_RETURN_IF_ERROR(DropUndefinedAndCheck(model.parameters));
  CONVOY_RETURN_IF_ERROR(DropUndefinedAndCheck(model.buffers));
  CONVOY_RETURN_IF_ERROR(CheckOptimizerTrains(optimizer, model.parameters));
  auto replica = std::make_shared<Replica>(std::move(model), optimizer, options);
  if (!options.optimizer_state) {
    CONVOY_ASSIGN_OR_RETURN(options.optimizer_state,
                            MakeOptimizerState(optimizer, replica->distinct_parameters()));
  }

  scaffold.AddState(options.model_name, replica);
  scaffold.AddState(options.optimizer_name, options.optimizer_state);
  scaffold.AddStepListener(replica);
  if (std::ranges::count(scaffold.states(), kGeneratorStateName, &Scaffold::NamedState::name) ==
      0) {
    scaffold.AddState(kGeneratorStateName, std::make_shared<GeneratorState>(scaffold.job().rank()));
    at::set_num_threads(scaffold.job().compute_threads());
    KeepFreedMemory();
  }
  return DataParallel(std::move(replica));
}

absl::StatusOr<DataParallel> DataParallel::Create(Scaffold& scaffold,
                                                  const torch::nn::Module& model,
                                                  torch::optim::Optimizer& optimizer,
                                                  DataParallelOptions options) {
  return Create(
      scaffold,
      {.parameters = model.named_parameters().pairs(), .buffers = model.named_buffers().pairs()},
      optimizer, std::move(options));
}

DataParallel::DataParallel(std::shared_ptr<Replica> replica) : replica_(std::move(replica)) {}

void DataParallel::Accumulate(const at::Tensor& loss) { replica_->sync().BackwardLocally(loss); }

void DataParallel::Update(Step& step) { ThrowIfFailed(replica_->Update(step)); }

at::Tensor DataParallel::Update(Step& step, const std::function<at::Tensor()>& closure) {
  return replica_->Update(step, closure);
}

}  // namespace convoy
