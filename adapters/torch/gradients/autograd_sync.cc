#include "adapters/torch/gradients/autograd_sync.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <ranges>
#include <unordered_map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "adapters/torch/cuda.h"
#include "adapters/torch/tensor_spec.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using torch::autograd::variable_list;

class PreHook final : public torch::autograd::FunctionPreHook {
 public:
  explicit PreHook(std::function<at::Tensor(const at::Tensor& incoming)> call)
      : call_(std::move(call)) {}

  variable_list operator()(const variable_list& incoming) override {
    return {call_(incoming.front())};
  }

 private:
  std::function<at::Tensor(const at::Tensor&)> call_;
};

class PostHook final : public torch::autograd::FunctionPostHook {
 public:
  explicit PostHook(std::function<void(const at::Tensor& incoming)> call)
      : call_(std::move(call)) {}

  variable_list operator()(const variable_list& outputs, const variable_list& inputs) override {
    call_(inputs.front());
    return outputs;
  }

 private:
  std::function<void(const at::Tensor&)> call_;
};

// Whether something else may still read the gradient's memory. Autograd may adopt a view of a
// tensor as a gradient while other nodes have yet to read that tensor, as in `x +
// parameter.view(...)`. Averaging such a gradient in place would corrupt the rest of the pass. So
// this counts the references that it can explain, and returns true if there are more.
bool MayBeInUseElsewhere(const at::Tensor& gradient, const at::Tensor& incoming) {
  size_t tensors = 1;
  size_t views = gradient.is_view() ? 1 : 0;
  const at::TensorBase* base = gradient.is_view() ? &gradient._base() : nullptr;
  if (incoming.defined() && !incoming.is_same(gradient) && incoming.is_alias_of(gradient)) {
    ++tensors;
    if (incoming.is_view()) {
      ++views;
      base = &incoming._base();
    }
  }
  if (base != nullptr && !base->is_same(incoming)) {
    ++tensors;
    if (base->use_count() > views) return true;
  }
  return gradient.storage().use_count() > tensors;
}

void RefusePassOutsideParts(const std::string& reached) {
  ThrowIfFailed(absl::FailedPreconditionError(absl::StrCat(
      "The run is computed in parts, but a backward pass outside the loop over them has reached ",
      reached, ". Add that loss to each part's, in the loop of DataParallel::Parts.")));
}

}  // namespace

AutogradSync::AutogradSync(std::string name, const NamedTensors& parameters,
                           GradientSyncOptions options, const AutogradSync* sibling,
                           std::function<void()> drop)
    : parameters_(parameters),
      options_(options),
      family_(sibling != nullptr ? sibling->family_ : std::make_shared<Family>()),
      drop_(std::move(drop)) {
  family_->members.push_back(this);
  family_->claims.AddModel(std::move(name));
}

AutogradSync::~AutogradSync() {
  RemoveHooks();
  family_->claims.RemoveModel(place());
  std::erase(family_->members, this);
}

size_t AutogradSync::place() const {
  return std::ranges::find(family_->members, this) - family_->members.begin();
}

void AutogradSync::BeginStep(Step& step) {
  EndHooks();  // A hook may run a step itself.
  micro_batches_.BeginStep();
  ThrowIfFailed(FollowFrozenParameters());
  // Apply a new order only at the start of a step, so that a resumed run uses the same buckets in
  // every pass as an uninterrupted one.
  if (order_->TakeChange()) ThrowIfFailed(ArrangeBuckets());
  step_ = &step;
  // Keep the backward pass on this thread. With one GPU, autograd's own threads gain nothing, and
  // the watchdog must see this thread wait for other ranks.
  if (!family_->had_backward_threads) family_->had_backward_threads = AllowBackwardThreads(false);
}

void AutogradSync::EndStep() {
  if (std::exchange(in_pass_, false)) sync_->Abandon();
  if (const auto had = std::exchange(family_->had_backward_threads, std::nullopt)) {
    AllowBackwardThreads(*had);
  }
  step_ = nullptr;
  family_->claims.NoteEndOfStep();
  family_->in_backward = due_ = is_prepared_ = false;
  // All ranks must make the same collectives in the next step, whichever of them call backward().
  averaged_ = false;
}

void AutogradSync::BeginHook() {
  EndHooks();
  family_->in_hook = true;
}

void AutogradSync::EndHooks() {
  family_->in_hook = false;
  // Restore in reverse order, since a parameter that siblings share was set aside more than once.
  for (auto& [parameter, gradient] : std::views::reverse(family_->set_aside)) {
    parameter.mutable_grad() = std::move(gradient);
  }
  family_->set_aside.clear();
}

void AutogradSync::SetGradientsAside() {
  if (!family_->set_aside.empty()) return;
  for (const AutogradSync* member : family_->members) {
    for (const auto& [name, parameter] : member->parameters_) {
      family_->set_aside.emplace_back(parameter, std::exchange(parameter.mutable_grad(), {}));
    }
  }
}

void AutogradSync::BackwardLocally(const at::Tensor& loss) {
  if (family_->in_hook || family_->has_parts) return loss.backward();
  if (step_ != nullptr) PrepareForPass();
  // Mark every model as changed, even one that this rank's pass misses: another rank's may reach
  // it.
  for (AutogradSync* member : family_->members) member->averaged_ = member->replicated_ = false;
  family_->local = true;
  const absl::Cleanup restore = [this] { family_->local = false; };
  loss.backward();

  std::vector<std::byte>& reached = family_->due;
  reached.clear();
  for (AutogradSync* member : family_->members) {
    if (member->is_prepared_) member->WatchForZeroing();
    reached.push_back(static_cast<std::byte>(std::exchange(member->is_prepared_, false)));
  }
  family_->claims.NotePass(reached, place());
}

absl::StatusOr<GradientCheck::Known> AutogradSync::Settle() {
  if (step_ == nullptr) return absl::FailedPreconditionError("Call Update inside a training op.");
  CONVOY_RETURN_IF_ERROR(FollowFrozenParameters());
  if (family_->has_parts) return GradientCheck::Known::kNothing;
  if (family_->claims.has_old_left_overs(place())) drop_();
  if (!averaged_) {
    due_ = is_prepared_ = true;
    ScaleHeldGradients(micro_batches_.Advance(*step_, /*has_pass=*/false));
    CONVOY_RETURN_IF_ERROR(AverageWhatIsDue(/*after_backward=*/false));
  }
  return GradientCheck::KnownOf(sync_->was_checked(), finite_);
}

void AutogradSync::AdoptMeans(std::vector<at::Tensor> means) {
  for (size_t i = 0; i < means.size(); ++i) {
    if (sliced_ != nullptr) {
      sliced_->Add(i, std::move(means[i]), /*finite=*/true);
    } else {
      parameters_[i].second.mutable_grad() = std::move(means[i]);
    }
  }
  replicated_ = true;
}

absl::Status AutogradSync::NoteUpdate() {
  for (AutogradSync* member : family_->members) member->micro_batches_.IgnoreIfIdle(*step_);
  return family_->claims.NoteUpdate(place());
}

void AutogradSync::DropGradients() {
  family_->claims.NoteNoGradients(place());
  for (const auto& [name, parameter] : parameters_) {
    if (!IsLeftOver(parameter)) parameter.mutable_grad().reset();
  }
  micro_batches_.Forget();
  zero_watch_.End();
  averaged_ = has_made_pass_ = false;
}

bool AutogradSync::IsLeftOver(const at::Tensor& parameter) const {
  for (size_t i = 0; i < family_->members.size(); ++i) {
    if (!family_->claims.has_left_overs(i)) continue;
    if (family_->members[i]->hooked_.contains(parameter.unsafeGetTensorImpl())) return true;
  }
  return false;
}

absl::Status AutogradSync::FollowFrozenParameters() {
  auto known = trained_.rbegin();
  bool changed = !sync_;
  for (const auto& [name, parameter] : parameters_) {
    const Accumulator accumulator = torch::autograd::impl::grad_accumulator(parameter);
    if (accumulator) changed |= known == trained_.rend() || (known++)->accumulator != accumulator;
  }
  if (!changed && known == trained_.rend()) return absl::OkStatus();

  RemoveHooks();
  sync_.reset();
  for (auto index = static_cast<int32_t>(parameters_.size()); index-- > 0;) {
    const auto& [name, parameter] = parameters_[index];
    if (!parameter.requires_grad()) continue;
    if (!parameter.is_floating_point()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Parameter '", name, "' is complex. Keep it real, and use view_as_complex in forward."));
    }
    const Accumulator accumulator = torch::autograd::impl::grad_accumulator(parameter);
    const uintptr_t key = accumulator->add_post_hook(std::make_unique<PostHook>(
        [this, which = trained_.size()](const at::Tensor& in) { OnGradient(which, in); }));
    accumulator->add_pre_hook(
        std::make_unique<PreHook>([this, which = trained_.size()](const at::Tensor& in) {
          return BeforeGradient(which, in);
        }));
    const void* identity = parameter.unsafeGetTensorImpl();
    const auto has_it = [&](const AutogradSync* member) {
      return member->hooked_.contains(identity);
    };
    trained_.push_back(
        {.index = index,
         .name = name,
         .parameter = parameter,
         .accumulator = accumulator,
         .hook_key = key,
         .pre_hook = accumulator->pre_hooks().back().get(),
         .is_weighed = std::ranges::none_of(std::span(family_->members).first(place()), has_it)});
    hooked_.insert(identity);
  }
  averaged_ = false;
  return ArrangeBuckets();
}

// Fills the buckets in the recorded gradient order, if that order covers exactly the trained
// parameters. Otherwise fills them from the last parameter to the first, until a pass shows the
// order.
absl::Status AutogradSync::ArrangeBuckets() {
  const std::span order = order_->indices();
  std::unordered_map<int32_t, size_t> turns;
  for (size_t turn = 0; turn < order.size(); ++turn) turns[order[turn]] = turn;
  const bool is_known =
      order.size() == trained_.size() &&
      std::ranges::all_of(trained_, [&](const Trained& t) { return turns.contains(t.index); });
  learns_order_ = !is_known && overlaps();

  std::vector<TensorSpec> specs(trained_.size());
  for (size_t i = 0; i < trained_.size(); ++i) {
    trained_[i].turn = is_known ? turns[trained_[i].index] : i;
    CONVOY_ASSIGN_OR_RETURN(specs[trained_[i].turn], SpecOf(trained_[i].parameter));
  }
  sync_.emplace(std::move(specs), options_,
                sliced_ != nullptr ? BucketSync::Extent::kOwnSlice : BucketSync::Extent::kWhole);
  return absl::OkStatus();
}

// Ranks may see the gradients in different orders, so they all adopt the chief's.
absl::Status AutogradSync::LearnOrder() {
  learns_order_ = false;
  CONVOY_RETURN_IF_ERROR(step_->communicator().Broadcast(seen_order_).Wait());
  order_->Set(seen_order_);
  return absl::OkStatus();
}

void AutogradSync::RemoveHooks() {
  for (const Trained& trained : trained_) {
    trained.accumulator->del_post_hook(trained.hook_key);
    std::erase_if(trained.accumulator->pre_hooks(),
                  [&](const auto& hook) { return hook.get() == trained.pre_hook; });
  }
  trained_.clear();
  hooked_.clear();
}

// Returns what autograd should add to the parameter's gradient.
at::Tensor AutogradSync::BeforeGradient(size_t index, const at::Tensor& incoming) {
  if (family_->in_hook) {
    SetGradientsAside();
    return incoming;
  }
  if (family_->has_parts && step_ != nullptr) {
    if (!step_->record().parts.current) RefusePassOutsideParts("'" + trained_[index].name + "'");
    return incoming;
  }
  if (step_ != nullptr) PrepareForPass();
  const Trained& trained = trained_[index];
  const double factor =
      step_ != nullptr && trained.is_weighed ? micro_batches_.incoming_factor() : 1;
  if (!incoming.defined() || factor == 0) return {};
  if (sliced_ != nullptr) sliced_->Uncover(trained.index);
  return factor == 1 ? incoming : incoming.mul(factor);
}

// Prepares the gradients that the model already holds, so that a new pass can add to them: drops
// those left over from another model's pass, and rescales the others for the new micro-batch.
void AutogradSync::PrepareForPass() {
  if (std::exchange(is_prepared_, true)) return;
  GradientClaims& claims = family_->claims;
  const bool were_zeroed = zero_watch_.WereZeroed();
  if (claims.has_left_overs(place())) {
    if (!were_zeroed) claims.NoteDropOfLeftOvers(place());
    drop_();
  } else if (were_zeroed) {
    claims.NoteNoGradients(place());
    micro_batches_.Forget();
  }
  ScaleHeldGradients(micro_batches_.Advance(*step_, /*has_pass=*/true));
}

void AutogradSync::ScaleHeldGradients(double factor) {
  if (factor == 1) return;
  const c10::NoGradGuard no_grad;
  if (sliced_ != nullptr) return sliced_->Scale(factor);
  for (const Trained& trained : trained_) {
    const at::Tensor& gradient = trained.parameter.grad();
    if (gradient.defined() && trained.is_weighed) gradient.mul_(factor);
  }
}

void AutogradSync::OnGradient(size_t index, const at::Tensor& incoming) {
  if (family_->in_hook) return;
  averaged_ = replicated_ = false;
  has_made_pass_ = true;
  if (incoming.defined()) {
    // Copy a gradient whose memory is shared, even if it is averaged only later, because two
    // gradients may be views of one tensor.
    at::Tensor& gradient = trained_[index].parameter.mutable_grad();
    if (step_ != nullptr && gradient.defined() && gradient.layout() == at::kStrided &&
        MayBeInUseElsewhere(gradient, incoming)) {
      gradient = gradient.detach().clone();
    }
    if (sliced_ != nullptr) sliced_->NoteOwnGradient(trained_[index].index);
  }
  if (step_ == nullptr || family_->local || family_->has_parts) return;
  NotePass();
  if (overlaps()) SetReady(index);
}

void AutogradSync::NotePass() {
  due_ = true;
  if (std::exchange(family_->in_backward, true)) return;
  if (overlaps()) BeginPass();
  torch::autograd::Engine::get_default_engine().queue_callback(
      [this] { ThrowIfFailed(AverageWhatIsDue(/*after_backward=*/true)); });
}

bool AutogradSync::NotePassElsewhere() {
  if (family_->in_hook || step_ == nullptr) return false;
  has_made_pass_ = true;
  if (family_->has_parts) {
    if (!step_->record().parts.current) RefusePassOutsideParts("a block");
    return true;
  }
  PrepareForPass();
  averaged_ = replicated_ = false;
  if (!family_->local) NotePass();
  return true;
}

// Averages the gradients of every model that the pass has reached on any rank. A rank that has
// skipped `backward()` calls this from Settle, and so makes the same collectives as the others.
absl::Status AutogradSync::AverageWhatIsDue(bool after_backward) {
  if (finish_blocks_) finish_blocks_();
  family_->in_backward = false;
  std::vector<std::byte>& due = family_->due;
  due.clear();
  for (AutogradSync* member : family_->members) {
    due.push_back(std::exchange(member->due_, false) ? std::byte{1} : std::byte{0});
  }
  if (!is_alone()) {
    CONVOY_RETURN_IF_ERROR(
        step_->communicator().services().BitwiseOr(due, "models to average").Wait());
  }
  for (size_t i = 0; i < due.size(); ++i) {
    if (due[i] == std::byte{0}) continue;
    AutogradSync& member = *family_->members[i];
    member.PrepareForPass();  // Needed if the pass has reached this member only on other ranks.
    if (!member.in_pass_) member.BeginPass();
    CONVOY_RETURN_IF_ERROR(member.FinishPass());
  }
  // If several models are due, then other ranks have made a pass which this one has skipped.
  if (after_backward || std::ranges::count(due, std::byte{0}) + 1 < std::ssize(due)) {
    family_->claims.NotePass(due, /*owner=*/std::nullopt);
  }
  return absl::OkStatus();
}

void AutogradSync::BeginPass() {
  sync_->Begin(step_->communicator(), weight(), /*check=*/false);
  in_pass_ = true;
  producers_.clear();
  seen_order_.clear();
}

void AutogradSync::SetReady(size_t index) {
  const c10::NoGradGuard no_grad;
  Trained& trained = trained_[index];
  if (sliced_ != nullptr) sliced_->Uncover(trained.index);
  at::Tensor& gradient = trained.parameter.mutable_grad();
  const bool used = gradient.defined();
  if (!used) {
    gradient = at::zeros_like(
        trained.parameter, {},
        sliced_ != nullptr ? at::MemoryFormat::Contiguous : at::MemoryFormat::Preserve);
  } else if (gradient.layout() != at::kStrided) {
    ThrowIfFailed(absl::InvalidArgumentError(
        absl::StrCat("Parameter '", trained.name,
                     "' has a sparse gradient. Turn its layer's sparse option off.")));
  } else if (sliced_ != nullptr) {
    gradient = gradient.contiguous();  // Slices are in row-major order, as shards are.
  } else {
    // Every rank must have the elements in the same order.
    gradient = InLayoutOf(gradient, trained.parameter, trained.parameter.scalar_type());
  }
  trained.gradient = gradient;
  const Memory memory = MemoryOf(gradient);
  if (const auto& gpu = memory.gpu; gpu && std::ranges::count(producers_, *gpu) == 0) {
    producers_.push_back(*gpu);
  }
  seen_order_.push_back(trained.index);
  sync_->SetReady(trained.turn, memory, used);
}

absl::Status AutogradSync::FinishPass() {
  for (size_t i = 0; i < trained_.size(); ++i) {
    if (!sync_->is_ready(trained_[i].turn)) SetReady(i);
  }
  in_pass_ = is_prepared_ = false;
  CONVOY_ASSIGN_OR_RETURN(finite_, sync_->Finish());
  // The stream that produced each gradient now waits for NCCL, so the caching allocator may safely
  // reuse the memory. The optimizer may run on another stream, which must wait too.
  JoinStreams(producers_);
  if (sliced_ != nullptr) CONVOY_RETURN_IF_ERROR(sliced_->AgreeOnSums(weight()));
  for (Trained& trained : trained_) {
    at::Tensor gradient = std::exchange(trained.gradient, {});
    // An optimizer skips an undefined gradient, but would decay the weights on a zero one.
    const bool used = sync_->was_used(trained.turn);
    if (!used || sliced_ != nullptr) trained.parameter.mutable_grad().reset();
    if (!used) gradient.reset();
    if (sliced_ != nullptr) sliced_->Add(trained.index, std::move(gradient), finite_);
  }
  averaged_ = replicated_ = true;
  WatchForZeroing();
  return learns_order_ ? LearnOrder() : absl::OkStatus();
}

}  // namespace convoy
