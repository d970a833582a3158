#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <fnmatch.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_format.h"
#include "convoy/torch/exported_model.h"
#include "convoy/torch/memory.h"
#include "core/internal/macros.h"
#include "train/learner.h"

namespace convoy::train {
namespace {

// The code in a model's file serves one kind of device, so that is what "auto" has to choose.
absl::StatusOr<c10::Device> ChooseDeviceFor(Job& job, const Flags& flags) {
  if (flags.device != DeviceChoice::kAuto) return ChooseTorchDevice(job, flags.device);
  CONVOY_ASSIGN_OR_RETURN(const c10::DeviceType type, ExportedModel::DeviceTypeOf(flags.model));
  return ChooseTorchDevice(job, type == c10::kCUDA ? DeviceChoice::kCuda : DeviceChoice::kCpu);
}

absl::Status CheckBatchSize(const ExportedModel& model, const Flags& flags, int ranks) {
  const int shares = flags.parts > 0 ? flags.parts : ranks;
  if (model.min_rows() > 1 && flags.batch < model.min_rows() * shares) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The model takes at least %d rows %s. Raise --batch to %d.", model.min_rows(),
        flags.parts > 0 ? "in each part" : "on each rank", model.min_rows() * shares));
  }
  const int64_t share = (flags.batch + shares - 1) / shares;
  const int64_t most = model.max_rows().value_or(share);
  if (share <= most * flags.accumulate) return absl::OkStatus();
  const std::string remedy = flags.parts > 0
                                 ? absl::StrFormat("--parts %d", (flags.batch + most - 1) / most)
                                 : absl::StrFormat("--accumulate %d", (share + most - 1) / most);
  return absl::InvalidArgumentError(absl::StrFormat(
      "A %s gets %d rows of a batch, but the model was compiled for at most %d at once. Give %s, "
      "or export it with an example of %d rows.",
      flags.parts > 0 ? "part" : "rank", share, most, remedy, share));
}

// Returns the parameters that --no-decay names. Any one name of a tied parameter will do.
absl::StatusOr<std::unordered_set<const void*>> FindExempt(const NamedTensors& parameters,
                                                           const OptimizerFlags& flags) {
  std::unordered_set<const void*> exempt;
  for (const std::string& pattern : flags.no_decay) {
    bool has_matched = false;
    for (const auto& [name, parameter] : parameters) {
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      exempt.insert(parameter.unsafeGetTensorImpl());
      has_matched = true;
    }
    if (has_matched) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "--no-decay '%s' matches no parameter. A pattern must match a whole name, such as '%s', "
        "and may have * in it.",
        pattern, parameters.front().first));
  }
  return exempt;
}

template <typename Optimizer, typename Options>
std::unique_ptr<torch::optim::Optimizer> WithDecayGroups(const Options& options,
                                                         const std::vector<at::Tensor>& decaying,
                                                         const std::vector<at::Tensor>& others) {
  std::vector<torch::optim::OptimizerParamGroup> groups;
  if (!decaying.empty()) groups.emplace_back(decaying, std::make_unique<Options>(options));
  if (!others.empty()) {
    groups.emplace_back(others, std::make_unique<Options>(Options(options).weight_decay(0)));
  }
  return std::make_unique<Optimizer>(groups, options);
}

// A parameter of 16 bits gets a master in `masters`. The schedule sets the learning rate later.
absl::StatusOr<std::unique_ptr<torch::optim::Optimizer>> MakeOptimizer(const ExportedModel& model,
                                                                       const OptimizerFlags& flags,
                                                                       MasterWeights& masters) {
  CONVOY_ASSIGN_OR_RETURN(const auto exempt, FindExempt(model.tensors().parameters, flags));
  std::vector<at::Tensor> decaying;
  std::vector<at::Tensor> others;
  for (const at::Tensor& parameter : model.parameters()) {
    const bool decays = (flags.decay_all || parameter.dim() >= 2) &&
                        !exempt.contains(parameter.unsafeGetTensorImpl());
    (decays ? decaying : others)
        .push_back(parameter.element_size() == 2 ? masters.For({parameter}).front() : parameter);
  }
  if (flags.kind == OptimizerFlags::Kind::kSgd) {
    const auto options = torch::optim::SGDOptions(kDefaultRate)
                             .momentum(flags.momentum)
                             .weight_decay(flags.weight_decay);
    return WithDecayGroups<torch::optim::SGD>(options, decaying, others);
  }
  const auto options = torch::optim::AdamWOptions(kDefaultRate)
                           .betas({flags.beta1, flags.beta2})
                           .eps(flags.eps)
                           .weight_decay(flags.weight_decay);
  return WithDecayGroups<torch::optim::AdamW>(options, decaying, others);
}

class TorchLearner final : public Learner {
 public:
  TorchLearner(const Flags& flags, c10::Device device, ExportedModel model,
               std::unique_ptr<torch::optim::Optimizer> optimizer)
      : flags_(flags),
        device_(device),
        model_(std::move(model)),
        optimizer_(std::move(optimizer)) {}

  absl::Status AddTo(Scaffold& scaffold, const MasterWeights& masters) {
    DataParallelOptions options{.restore_learning_rate = true,  // The schedule then sets it.
                                .sync = {.wire_dtype = flags_.wire_dtype},
                                .shard_optimizer = flags_.shard,
                                .masters = masters};
    if (flags_.clip > 0) options.gradient_hooks = {ClipGradientNorm(flags_.clip)};
    CONVOY_ASSIGN_OR_RETURN(replica_, DataParallel::Create(scaffold, model_, *optimizer_, options));
    return absl::OkStatus();
  }

  std::vector<ModelInput> inputs() const override {
    std::vector<ModelInput> inputs;
    for (const ExportedModel::Input& input : model_.inputs()) {
      const at::Tensor row = at::empty(input.shape, input.dtype);
      inputs.push_back({input.name, ViewOf(row).spec(), input.limit, input.ignored});
    }
    return inputs;
  }

  std::vector<std::string> tensor_names() const override {
    std::vector<std::string> names;
    for (const auto& [name, parameter] : model_.tensors().parameters) names.push_back(name);
    for (const auto& [name, buffer] : model_.tensors().buffers) names.push_back(name);
    return names;
  }

  AnyOp AddTrainOp(Scaffold& scaffold, std::function<Rows(Step&)> rows) override {
    return scaffold.AddTrainOp("loss", [this, rows = std::move(rows)](Step& step) {
      if (flags_.parts == 0) return Learn(step, rows(step));
      for (Part& part : replica_->Parts(step)) {
        const Rows share = rows(step);
        part.Backward(Forward(step, share, 0, share.size).loss);
      }
      replica_->Update(step);
      return at::Tensor();  // The loop has reported the loss.
    });
  }

  void SetLearningRate(double rate) override { replica_->SetLearningRate(rate); }

  void Evaluate(const Rows& rows, MetricLog& log) override {
    const ExportedModel::Outputs outputs = model_.Evaluate(Gather(rows, 0, rows.size));
    log.Log("loss", outputs.loss, outputs.samples);
    for (const auto& [name, value] : outputs.extras) log.Log(name, value, outputs.samples);
  }

  Score ScoreOf(const Rows& rows) override {
    const ExportedModel::Outputs outputs = model_.Evaluate(Gather(rows, 0, rows.size));
    return {outputs.loss.item<double>(), outputs.samples};
  }

  std::optional<int64_t> PeakGpuBytes() const override { return convoy::PeakGpuBytes(device_); }

 private:
  std::vector<at::Tensor> Gather(const Rows& rows, int64_t first, int64_t count) const {
    std::vector<at::Tensor> batch;
    std::vector<TensorView> views;
    for (const ExportedModel::Input& input : model_.inputs()) {
      Shape shape = input.shape;
      shape.insert(shape.begin(), count);
      views.push_back(ViewOf(batch.emplace_back(at::empty(shape, input.dtype))));
    }
    ThrowIfFailed(rows.copy(first, views));
    return batch;
  }

  ExportedModel::Outputs Forward(Step& step, const Rows& rows, int64_t first, int64_t count) const {
    const std::vector<at::Tensor> batch = [&] {
      const auto reading = step.ReadingInput();
      return Gather(rows, first, count);
    }();
    return model_.Forward(step, batch);
  }

  // This serves a run without --parts. Forward tells the step how many samples or tokens each
  // micro-batch has, and DataParallel weighs the gradients by those counts.
  at::Tensor Learn(Step& step, const Rows& share) {
    const int64_t size = share.size;
    const int64_t parts = std::clamp<int64_t>(size / model_.min_rows(), 1, flags_.accumulate);
    at::Tensor mean_loss;
    double samples = 0;
    for (int64_t i = 0; i < parts; ++i) {
      const int64_t begin = size * i / parts;
      const ExportedModel::Outputs outputs =
          Forward(step, share, begin, (size * (i + 1) / parts) - begin);
      const at::Tensor loss = parts == 1 ? outputs.loss : outputs.loss.div(parts);
      if (i + 1 < parts) {
        replica_->Accumulate(loss);
      } else {
        loss.backward();
      }
      const at::Tensor own = outputs.loss.detach();
      mean_loss =
          samples == 0 ? own : mean_loss.lerp(own, outputs.samples / (samples + outputs.samples));
      samples += outputs.samples;
      step.job().Progress();
    }
    replica_->Update(step);
    return mean_loss;
  }

  const Flags& flags_;
  const c10::Device device_;
  ExportedModel model_;
  const std::unique_ptr<torch::optim::Optimizer> optimizer_;
  std::optional<DataParallel> replica_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Learner>> AddLearner(Scaffold& scaffold, const Flags& flags) {
  Job& job = scaffold.job();
  CONVOY_ASSIGN_OR_RETURN(const c10::Device device, ChooseDeviceFor(job, flags));
  if (device.is_cuda()) {
    // For the ops that the compiled code leaves to libtorch, which an exact resume depends on.
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
  }
  at::manual_seed(flags.seed);
  CONVOY_ASSIGN_OR_RETURN(ExportedModel model, ExportedModel::Load(flags.model, device));
  CONVOY_RETURN_IF_ERROR(CheckBatchSize(model, flags, job.size()));
  MasterWeights masters;
  CONVOY_ASSIGN_OR_RETURN(auto optimizer, MakeOptimizer(model, flags.optimizer, masters));
  auto learner =
      std::make_unique<TorchLearner>(flags, device, std::move(model), std::move(optimizer));
  CONVOY_RETURN_IF_ERROR(learner->AddTo(scaffold, masters));
  return learner;
}

}  // namespace convoy::train
