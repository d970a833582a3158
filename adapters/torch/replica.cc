#include "adapters/torch/replica.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/gradients/saved_gradients.h"
#include "adapters/torch/tensor_spec.h"
#include "adapters/torch/update/stock_rules.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

// Lists tied weights once, under the first of their names.
NamedTensors WithoutRepeats(NamedTensors tensors) {
  std::unordered_set<const void*> seen;
  std::erase_if(tensors, [&](const auto& named) {
    return !seen.insert(named.second.unsafeGetTensorImpl()).second;
  });
  return tensors;
}

// Autocast caches its 16-bit copy of each weight, and in C++ nothing clears that cache. A cached
// copy is stale once the weight changes, and one made with gradients off passes no gradient back.
void ForgetAutocastWeights() { at::autocast::clear_cache(); }

std::optional<ConstTensorView> ViewOfScalarOnGpu(const detail::Value& value) {
  if (!value.Holds<at::Tensor>()) return std::nullopt;
  const auto& tensor = value.As<at::Tensor>();
  if (!tensor.defined() || tensor.is_cpu() || tensor.numel() != 1) return std::nullopt;
  // A converted copy is freed at once, but only later work on the same stream can reuse its memory.
  return ViewOf(tensor.is_floating_point() ? tensor : tensor.to(at::kDouble));
}

absl::Status NoWholeGradients() {
  return absl::InvalidArgumentError(
      "With sharded blocks, no rank has whole gradients. So the optimizer must be libtorch's SGD, "
      "Adam or AdamW, the only gradient hook may be ClipGradientNorm, and GradientNormsHook cannot "
      "be used.");
}

// Thrown inside an optimizer's closure to abort the optimizer's step.
struct GradientsAreNotFinite {};

}  // namespace

DataParallel::Replica::Replica(const Scaffold& scaffold, ModelView model,
                               torch::optim::Optimizer& optimizer,
                               const DataParallelOptions& options)
    : job_(scaffold.job()),
      name_(options.model_name),
      model_(std::make_shared<ModelView>(std::move(model))),
      model_state_(std::make_shared<ModelState>(job_, model_, /*lend=*/true)),
      distinct_parameters_(WithoutRepeats(model_->tensors.parameters)),
      optimizer_(optimizer),
      groups_(optimizer),
      share_buffers_(options.share_buffers),
      gradient_hooks_(options.gradient_hooks),
      masters_(std::make_shared<MasterState>(distinct_parameters_, options.masters)),
      sync_(name_, distinct_parameters_, options.sync,
            ReplicasOf(scaffold).empty() ? nullptr : &ReplicasOf(scaffold).front()->sync_,
            [this] { DropGradients(); }),
      blocks_(BlockGradients::Create(distinct_parameters_, sync_, options.sync)),
      parted_{.name = name_,
              .parameters = distinct_parameters_,
              .buffers = model_->tensors.buffers,
              .sync = sync_,
              .wire_dtype = options.sync.wire_dtype,
              .is_sharded = options.shard_optimizer,
              .scale = [this](const at::Tensor& loss) { return check_->Scale(loss); },
              .drop_gradients = [this] { DropGradients(); },
              .share_buffers = [this] { return ShareBuffers(); },
              .blocks = blocks_.get()},
      parted_models_(ReplicasOf(scaffold).empty()
                         ? std::make_shared<PartedModels>(PartedModels{
                               .parts = scaffold.parts(), .scaffold = &scaffold.contents()})
                         : ReplicasOf(scaffold).front()->parted_models_),
      models_with_norm_logs_(ReplicasOf(scaffold).empty()
                                 ? std::make_shared<std::vector<std::string>>()
                                 : ReplicasOf(scaffold).front()->models_with_norm_logs_) {
  parted_models_->models.push_back(&parted_);
  if (scaffold.parts() > 0) sync_.LeaveToParts();
  if (options.average_decay > 0) {
    average_ = std::make_shared<WeightAverage>(model_->tensors.parameters, options.average_decay,
                                               scaffold.parts() > 0);
  }
}

std::vector<DataParallel::Replica*> DataParallel::Replica::ReplicasOf(const Scaffold& scaffold) {
  std::vector<Replica*> replicas;
  for (const auto& [name, state] : scaffold.contents().saved.states) {
    if (auto* replica = dynamic_cast<Replica*>(state.get())) replicas.push_back(replica);
  }
  return replicas;
}

absl::Status DataParallel::Replica::DivideParameters(const Scaffold& scaffold) {
  std::unordered_multimap<const void*, std::pair<Replica*, size_t>> holders;
  for (Replica* sibling : ReplicasOf(scaffold)) {
    if (blocks_ || sibling->blocks_) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", sibling->name_, "' and '", name_,
          "' cannot share a scaffold if one has sharded blocks. Give all parameters to one "
          "optimizer, with a group for each kind."));
    }
    if (check_->check()->scales_loss() || sibling->check_->check()->scales_loss()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "'", sibling->name_, "' and '", name_,
          "' cannot share a scaffold if one has a loss_scale, since a scaled loss may reach both. "
          "Give all parameters to one optimizer, or use bfloat16, which needs no scale."));
    }
    for (size_t i = 0; i < sibling->distinct_parameters_.size(); ++i) {
      holders.insert({sibling->distinct_parameters_[i].second.unsafeGetTensorImpl(), {sibling, i}});
    }
  }
  std::vector<std::pair<Replica*, size_t>> to_disown;
  for (size_t i = 0; i < distinct_parameters_.size(); ++i) {
    const auto& [name, parameter] = distinct_parameters_[i];
    const auto [first, end] = holders.equal_range(parameter.unsafeGetTensorImpl());
    if (first == end) ForgetAverageOf(parameter);
    for (auto holder = first; holder != end; ++holder) {
      const auto [sibling, index] = holder->second;
      if (!Optimizes(i)) {
        to_disown.emplace_back(this, i);
      } else if (!sibling->Optimizes(index)) {
        to_disown.emplace_back(sibling, index);
      } else if (!updater_->steps_whole_tensors() || !sibling->updater_->steps_whole_tensors()) {
        return absl::InvalidArgumentError(absl::StrCat(
            "Parameter '", name, "' is in the optimizers of both '", sibling->name_, "' and '",
            name_, "', so neither can be sharded. Give it to one, or turn shard_optimizer off."));
      }
    }
  }
  for (const auto& [replica, index] : to_disown) replica->Disown(index);
  return absl::OkStatus();
}

bool DataParallel::Replica::Optimizes(size_t index) const {
  return groups_.Contains(masters_->optimized()[index].second);
}

void DataParallel::Replica::Disown(size_t index) {
  at::Tensor& parameter = distinct_parameters_[index].second;
  parameter = parameter.variable_data();
  masters_->Disown(index, parameter);
  has_disowned_ = true;
}

absl::Status DataParallel::Replica::ChooseUpdater(const DataParallelOptions& options) {
  const bool fuses = CanFuse(optimizer_);
  std::optional<double> max_norm;
  if (fuses && gradient_hooks_.size() == 1 && gradient_hooks_.front().target<NormClipper>()) {
    max_norm = gradient_hooks_.front().target<NormClipper>()->max_norm;
    gradient_hooks_.clear();
  }
  if (blocks_ && !gradient_hooks_.empty()) return NoWholeGradients();
  CONVOY_ASSIGN_OR_RETURN(check_, ModelCheck::Create(job_, distinct_parameters_, options, max_norm,
                                                     parted().parts > 0));
  const UpdatedModel model{job_,  distinct_parameters_, *masters_,       optimizer_,
                           sync_, check_->kernels(),    check_->check(), blocks_.get()};
  if (options.shard_optimizer) {
    CONVOY_ASSIGN_OR_RETURN(updater_, MakeShardedUpdater(model, options));
  } else {
    updater_ = fuses ? MakeFusedUpdater(model) : MakeSteppingUpdater(model);
  }
  return absl::OkStatus();
}

absl::Status DataParallel::Replica::Update(Step& step) {
  CONVOY_RETURN_IF_ERROR(groups_.CheckUnchanged());
  CONVOY_RETURN_IF_ERROR(parted_.CheckCanUpdate(step));
  CONVOY_ASSIGN_OR_RETURN(const GradientCheck::Known known, CollectGradients());
  masters_->FollowChangedWeights();
  const bool waits = NeedsVerdictOnHost(step);
  if (waits || updater_->obeys_verdict()) {
    CONVOY_RETURN_IF_ERROR(check_->Run(step, *updater_, known));
  }
  CONVOY_ASSIGN_OR_RETURN(const GradientVerdict verdict,
                          waits ? check_->Await() : GradientVerdict());
  // Put the buffers back in a bad step, or a NaN would stay in the batch-norm statistics forever.
  if (verdict.skips) {
    buffers_before_.PutBack();
  } else if (!waits && updater_->obeys_verdict()) {
    CONVOY_RETURN_IF_ERROR(check_->PutBackIfSkipped(buffers_before_));
  }
  // The buffers travel first, since the wait for them would include an overlapped gather.
  if (share_buffers_) CONVOY_RETURN_IF_ERROR(ShareBuffers());
  if (verdict.skips) return FinishUpdate(/*updated=*/false);

  const bool shows = HasDueGradientHooks() || !updater_->obeys_verdict();
  if (shows) CONVOY_RETURN_IF_ERROR(ShowGradients(step, verdict.unscale));
  CONVOY_RETURN_IF_ERROR(job_.AwaitLentTensors(PlaceOf(check_->device())));
  CONVOY_RETURN_IF_ERROR(updater_->Apply(/*unscales=*/!shows));
  return FinishUpdate(/*updated=*/true);
}

absl::StatusOr<GradientCheck::Known> DataParallel::Replica::CollectGradients() {
  if (sync_.has_made_pass()) CONVOY_RETURN_IF_ERROR(check_->CheckWasScaled());
  CONVOY_ASSIGN_OR_RETURN(const GradientCheck::Known known, sync_.Settle());
  CONVOY_ASSIGN_OR_RETURN(const bool has_unchecked, updater_->CollectGradients());
  const bool is_outdated = has_unchecked && known == GradientCheck::Known::kFinite;
  return is_outdated ? GradientCheck::Known::kNothing : known;
}

// Only the fused kernels can act on a verdict that is still on the device. For anything else the
// host must wait, unless no guard and no loss scaler asks for the gradients on a GPU to be checked.
bool DataParallel::Replica::NeedsVerdictOnHost(const Step& step) const {
  if (updater_->obeys_verdict() && !HasDueGradientHooks() && !average_) return false;
  return !check_->kernels()->place() || step.checks_gradients() || check_->check()->scales_loss();
}

// Multiplies the whole gradients by `factor`, and runs the gradient hooks on them.
absl::Status DataParallel::Replica::ShowGradients(Step& step, double factor) const {
  CONVOY_RETURN_IF_ERROR(updater_->ShowGradients());
  if (factor == 1 && !HasDueGradientHooks()) return absl::OkStatus();
  const c10::NoGradGuard no_grad;
  NamedTensors gradients;
  for (const auto& [name, tensor] : masters_->optimized()) {
    if (!tensor.grad().defined()) continue;
    if (factor != 1) tensor.grad().mul_(factor);
    gradients.emplace_back(name, tensor.grad());
  }
  for (const auto& log : norm_logs_) log->Measure(gradients);
  for (const GradientHook& hook : gradient_hooks_) hook(step, gradients);
  return absl::OkStatus();
}

at::Tensor DataParallel::Replica::Update(Step& step, const std::function<at::Tensor()>& closure) {
  if (!updater_->steps_whole_tensors() || check_->check()->scales_loss()) {
    ThrowIfFailed(absl::InvalidArgumentError(absl::StrCat(
        updater_->steps_whole_tensors() ? "An update with a loss_scale" : "A sharded optimizer",
        " takes no closure. Call backward(), and then Update(step).")));
  }
  if (parted().parts > 0) {
    ThrowIfFailed(absl::InvalidArgumentError(
        "A run that is computed in parts takes no closure. Use an optimizer that needs none, or "
        "leave ScaffoldOptions::parts unset."));
  }
  ThrowIfFailed(groups_.CheckUnchanged());
  ThrowIfFailed(updater_->Settle());
  masters_->FollowChangedWeights();
  backup_.Take(optimizer_, masters_->optimized());

  at::Tensor first_loss;
  const auto evaluate = [&] {
    DropGradients();
    masters_->RoundIntoParameters();
    ForgetAutocastWeights();
    at::Tensor loss = closure().detach().clone();
    const GradientCheck::Known known = CollectGradients().value();
    // Average the loss, so that the line search makes the same decisions on every rank.
    const ReduceOptions mean{.op = ReduceOp::kMean, .weight = sync_.weight(), .label = "the loss"};
    ThrowIfFailed(step.communicator().AllReduce(ViewOf(loss), mean).Wait());
    if (!first_loss.defined()) first_loss = loss;
    ThrowIfFailed(check_->Run(step, *updater_, known));
    const GradientVerdict verdict = check_->Await().value();
    if (verdict.skips) throw GradientsAreNotFinite();  // NOLINT(hicpp-exception-baseclass)
    ThrowIfFailed(ShowGradients(step, /*factor=*/1));
    for (const auto& [name, tensor] : masters_->optimized()) {
      if (verdict.clip != 1 && tensor.grad().defined()) tensor.grad().detach().mul_(verdict.clip);
    }
    return loss;
  };

  bool is_good = false;
  try {
    optimizer_.step(evaluate);
    // No gradient is computed after the optimizer's last change to the weights, and a non-finite
    // loss may have corrupted that change. So check the weights themselves.
    is_good = std::ranges::all_of(masters_->optimized(), [](const auto& named) {
      return !named.second.requires_grad() || IsFinite(named.second.detach());
    });
  } catch (const GradientsAreNotFinite&) {
    is_good = false;
  }
  if (!is_good) {
    backup_.PutBack(optimizer_);
    buffers_before_.PutBack();
    if (step.gradients_finite()) step.MarkGradientsNotFinite();
  }
  masters_->RoundIntoParameters();
  if (share_buffers_) ThrowIfFailed(ShareBuffers());
  ThrowIfFailed(FinishUpdate(/*updated=*/is_good));
  return first_loss;
}

void DataParallel::Replica::SetLearningRate(double rate) {
  ThrowIfFailed(groups_.CheckUnchanged());
  groups_.SetLearningRate(rate);
}

// The first model that logs norms uses plain metric names. Later models add their own name as a
// prefix, so that the names do not clash.
std::shared_ptr<GradientNormLog> DataParallel::Replica::AddNormLog(Every every) {
  if (blocks_) ThrowIfFailed(NoWholeGradients());
  models_with_norm_logs_->push_back(name_);
  const std::string group = models_with_norm_logs_->front() == name_ ? "" : name_ + "/";
  return norm_logs_.emplace_back(
      std::make_shared<GradientNormLog>(every, "gradient_norms/" + group));
}

// Install the autograd hooks now, to notice a Hook that calls backward() before the first step.
void DataParallel::Replica::SessionBegins(int64_t /*global_step*/) {
  ThrowIfFailed(sync_.FollowFrozenParameters());
  if (parted().parts > 0) at::set_num_threads(job_.compute_threads());  // A restore may change it.
}

// After a failure this fails too, but that has been reported, and a restore follows.
void DataParallel::Replica::SessionEnds() { updater_->Settle().IgnoreError(); }

void DataParallel::Replica::StepBegins(Step& step) {
  step.record().view_on_gpu = ViewOfScalarOnGpu;
  ThrowIfFailed(groups_.CheckUnchanged());
  ForgetAutocastWeights();
  updater_->StepBegins();
  sync_.BeginStep(step);
  if (blocks_) blocks_->StepBegins();
  bypass_watch_.StepBegins(step, distinct_parameters_);
  if (share_buffers_) buffers_before_.Take(model_->tensors.buffers);
}

void DataParallel::Replica::OpsEnd(Step& step) {
  ThrowIfFailed(parted_.EndStep(step));
  if (blocks_) blocks_->FinishPasses();  // Other ranks may still have passes to make.
  sync_.EndOps();
  if (std::exchange(average_is_due_, false)) average_->Update();
  // The non-finite values may have passed through this model on their way to another one.
  if (buffers_before_.empty()) return;
  if (sync_.is_alone() ? step.is_known_bad() : !step.gradients_finite()) buffers_before_.PutBack();
}

void DataParallel::Replica::StepEnds(bool completed) noexcept {
  sync_.EndStep();
  average_is_due_ = false;
  if (!completed) DropGradients();
}

void DataParallel::Replica::EvaluationBegins() {
  ForgetAutocastWeights();  // The weights may be swapped for their average.
  // A forward pass since the last update may have changed this rank's buffers, and all ranks must
  // evaluate the chief's model.
  if (share_buffers_) ThrowIfFailed(ShareBuffers());
}

void DataParallel::Replica::EvaluationEnds() { ForgetAutocastWeights(); }

absl::Status DataParallel::Replica::Save(StateWriter& writer) const {
  CONVOY_RETURN_IF_ERROR(updater_->Settle());
  CONVOY_RETURN_IF_ERROR(model_state_->Save(writer));
  updater_->SaveGradients(writer);
  if (blocks_) blocks_->Save(writer);
  if (!sync_.has_left_overs()) sync_.micro_batches().Save(writer, job_.size());
  return absl::OkStatus();
}

absl::Status DataParallel::Replica::Restore(StateReader& reader) {
  updater_->Forget();
  bypass_watch_.Forget();
  ForgetAutocastWeights();
  CONVOY_RETURN_IF_ERROR(model_state_->Restore(reader));
  DropGradients();
  sync_.micro_batches().Restore(reader, job_.size());
  const auto is_in_block = [this](size_t i) { return blocks_ && blocks_->At(i) != nullptr; };
  CONVOY_ASSIGN_OR_RETURN(const std::vector<at::Tensor> averaged,
                          RestoreGradients(reader, distinct_parameters_, job_.size(), is_in_block));
  if (blocks_) blocks_->Restore(reader);
  sync_.set_replicated(!reader.Find(kOwnGradientRanksName));
  for (size_t i = 0; i < averaged.size(); ++i) {
    if (averaged[i].defined()) updater_->RestoreAveragedGradient(i, averaged[i]);
  }
  sync_.WatchForZeroing();
  return absl::OkStatus();
}

bool DataParallel::Replica::HasDueGradientHooks() const {
  return !gradient_hooks_.empty() || std::ranges::any_of(norm_logs_, &GradientNormLog::is_due);
}

void DataParallel::Replica::DropGradients() {
  sync_.DropGradients();
  updater_->DropGradients();
  if (blocks_) blocks_->Drop();
  masters_->DropGradients();
  check_->ForgetGradients();
  parted_.origin = PartedModel::Origin::kNone;
}

absl::Status DataParallel::Replica::FinishUpdate(bool updated) {
  bypass_watch_.End();
  CONVOY_RETURN_IF_ERROR(sync_.NoteUpdate());
  DropGradients();
  ForgetAutocastWeights();
  // If another replica trains some of the parameters, update the average in OpsEnd, after that
  // replica's update too.
  if (updated && average_ && has_disowned_) {
    average_is_due_ = true;
  } else if (updated && average_) {
    average_->Update();
  }
  return absl::OkStatus();
}

absl::Status DataParallel::Replica::ShareBuffers() const {
  CollectiveServices& ranks = job_.communicator().services();
  for (const bool on_cpu : {false, true}) {
    absl::InlinedVector<Memory, 64> buffers;
    for (const auto& [name, buffer] : model_->tensors.buffers) {
      // A buffer that is not dense is an expanded constant, which nothing can update in place.
      if (buffer.is_cpu() == on_cpu && buffer.numel() > 0 &&
          buffer.is_non_overlapping_and_dense()) {
        buffers.push_back(MemoryOf(buffer));
      }
    }
    if (buffers.empty()) continue;
    CONVOY_RETURN_IF_ERROR(
        ranks.BroadcastFromChief({buffers.data(), buffers.size()}, "buffers").Wait());
  }
  return absl::OkStatus();
}

}  // namespace convoy
