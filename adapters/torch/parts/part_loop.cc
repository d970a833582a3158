// The loop over a step's parts. PartsOfRun::Advance reads from top to bottom as the loop does.
#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/parts/part_gradients.h"
#include "adapters/torch/parts/parted_models.h"
#include "adapters/torch/tensor_copies.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/no_collectives.h"
#include "collectives/internal/segments.h"
#include "core/internal/macros.h"
#include "core/internal/mix.h"
#include "session_manager/internal/parts.h"

namespace convoy {
namespace {

// What a Part does in either kind of loop.
class StepPart : public PartLoop::Walk {
 public:
  StepPart(PartedModels& all, PartedModel& model, Step& step, Sampler* sampler)
      : all_(all), model_(model), step_(step), sampler_(sampler) {
    if (!step.record().parts.current) return;
    ThrowIfFailed(absl::FailedPreconditionError(
        "A loop over the parts has begun before another has ended. Run each to its end."));
  }

  int number() const final { return number_; }
  uint64_t seed() const final { return all_.generators->SeedFor(KeyOf(number_)); }
  double samples() const final { return step_.samples(); }
  void set_samples(double samples) final { step_.set_samples(samples); }

  std::span<const int64_t> indices() const final {
    if (sampler_ != nullptr) return indices_;
    throw absl::BadStatusOrAccess(absl::FailedPreconditionError(
        "A part has indices only if the loop has a sampler. Call Parts(step, sampler)."));
  }

  void Backward(const at::Tensor& loss) final {
    if (samples() == 0) return;
    NotePartLoss(step_, detail::Value::Of(loss.detach()));
    model_.scale(loss).backward();
  }

 protected:
  uint64_t KeyOf(int stream) const {
    return KeyOfStream(step_.number(), step_.record().parts.loops, stream);
  }

  void Enter(int number, bool begins_loop) {
    BeginPart(step_, number_ = number, begins_loop);
    if (sampler_ != nullptr) indices_ = sampler_->Batch(step_);
  }

  PartedModels& all_;
  PartedModel& model_;
  Step& step_;

 private:
  Sampler* sampler_;
  int number_ = 0;
  std::span<const int64_t> indices_;
};

// Without a number of parts, `backward()` averages the gradients as it does outside the loop.
class PartOfRank final : public StepPart {
 public:
  using StepPart::StepPart;

  bool Advance() override {
    if (std::exchange(has_begun_, true)) {
      EndPart(step_);
      return false;
    }
    Enter(step_.job().rank(), /*begins_loop=*/true);
    return true;
  }

 private:
  bool has_begun_ = false;
};

class PartsOfRun final : public StepPart {
 public:
  PartsOfRun(PartedModels& all, PartedModel& model, Step& step, Sampler* sampler)
      : StepPart(all, model, step, sampler),
        run_(PartRun::Of(all.parts, step.job().rank(), step.job().size())),
        next_(run_.first),
        weights_(all.parts) {}

  bool Advance() override {
    if (next_ == run_.first) {
      BeginLoop();
    } else {
      TakeGradients(next_ - 1);
      ResetBuffers(next_ - 1);
    }
    if (next_ == run_.end) {
      alone_.reset();
      AverageGradients();
      ShareBuffersOfFirstPart();
      BeginStream(/*stream=*/-1);  // The rest of the step draws the same numbers on all ranks.
      return false;
    }
    step_.job().Progress();
    Enter(next_, /*begins_loop=*/next_ == run_.first);
    BeginStream(next_++);
    return true;
  }

 private:
  struct Member {
    PartedModel& model;
    PartGradients gradients;
    std::vector<at::Tensor> held;  // What the parameters' grad() had before the loop.
    TensorCopies buffers_before;
    TensorCopies buffers_of_first_part;
  };

  void BeginStream(int stream) const {
    for (const auto& listener : *all_.listeners) listener->RandomStreamBegins(KeyOf(stream));
  }

  void BeginLoop() {
    if (model_.origin == PartedModel::Origin::kOwnLoop) {
      ThrowIfFailed(absl::FailedPreconditionError(
          absl::StrCat("A second loop over the parts has begun before '", model_.name,
                       "' was updated. Compute all of its losses in one loop, or call Update.")));
    }
    model_.drop_gradients();
    members_.reserve(all_.models.size());
    for (PartedModel* model : all_.models) {
      Member& member = members_.emplace_back(
          Member{*model, {step_.communicator(), model->parameters, all_.parts, model->wire_dtype}});
      for (const auto& named : model->parameters) member.held.push_back(named.second.grad());
      if (run_.size() > 1) member.buffers_before.Take(model->buffers);
    }
    ClearGradients();
    alone_.emplace(step_.communicator(),
                   "ranks have different numbers of parts, so a part cannot use collectives. Log "
                   "the value, or call the collective after the loop.");
  }

  void ClearGradients() const {
    for (const Member& member : members_) {
      for (const auto& named : member.model.parameters) named.second.mutable_grad().reset();
    }
  }

  void TakeGradients(int part) {
    weights_[part] = EndPart(step_);
    // Copy first, since a parameter may be in several models, and each overwrites what it gets.
    std::unordered_set<const void*> taken;
    std::vector<std::vector<at::Tensor>> gradients;
    for (const Member& member : members_) {
      std::vector<at::Tensor>& own = gradients.emplace_back();
      for (const auto& [name, parameter] : member.model.parameters) {
        const bool is_first =
            members_.size() == 1 || taken.insert(parameter.unsafeGetTensorImpl()).second;
        const at::Tensor& gradient = parameter.grad();
        own.push_back(is_first || !gradient.defined() ? gradient : gradient.clone());
      }
    }
    ClearGradients();
    for (size_t m = 0; m < members_.size(); ++m) {
      ThrowIfFailed(members_[m].gradients.Add(part, weights_[part], std::move(gradients[m])));
    }
  }

  // Every part starts from the buffers that the loop has found.
  void ResetBuffers(int part) {
    if (run_.size() == 1) return;
    for (Member& member : members_) {
      if (part == 0) member.buffers_of_first_part.Take(member.model.buffers);
    }
    if (part + 1 == run_.end) return;
    for (const Member& member : members_) member.buffers_before.PutBack();
  }

  void ShareBuffersOfFirstPart() const {
    for (const Member& member : members_) {
      member.buffers_of_first_part.PutBack();
      ThrowIfFailed(member.model.share_buffers());
    }
  }

  // Tells all ranks the weights of all parts, and which parameters any part has used. Returns a
  // flag for each parameter of each model. A rank leaves what it does not know 0, so that one OR
  // does it all.
  std::vector<std::byte> ExchangeWeightsAndFlags() {
    const uint64_t own = Mix(all_.machine, step_.job().compute_threads());
    std::array<uint64_t, 2> machine = {own, ~own};
    std::vector<std::byte> used;
    for (const Member& member : members_) {
      for (size_t i = 0; i < member.model.parameters.size(); ++i) {
        used.push_back(static_cast<std::byte>(member.gradients.Has(i)));
      }
    }
    Segments fields;
    fields.Append(std::as_writable_bytes(std::span(machine)));
    fields.Append(std::as_writable_bytes(std::span(weights_)));
    fields.Append(used);
    std::vector<std::byte> message(fields.size());
    fields.CopyTo(message.data(), 0, message.size());
    ThrowIfFailed(step_.communicator().services().BitwiseOr(message, "the parts' weights").Wait());
    fields.CopyFrom(message.data(), 0, message.size());

    const bool machines_differ = (machine[0] & machine[1]) != 0;
    if (machines_differ && !std::exchange(all_.has_warned_of_machines, true) &&
        step_.job().is_chief()) {
      step_.job().log().Warning(
          "The ranks differ in their kind of processor or GPU, or in their number of threads. So "
          "the results may depend on which rank computes which part.");
    }
    return used;
  }

  void AverageGradients() {
    const std::vector<std::byte> all_used = ExchangeWeightsAndFlags();
    const PartPlan plan = PartPlan::For(weights_, step_.job().size());
    for (Member& member : members_) {
      for (size_t i = 0; i < member.held.size(); ++i) {
        member.model.parameters[i].second.mutable_grad() = std::move(member.held[i]);
      }
    }
    std::span rest(all_used);
    for (Member& member : members_) {
      using enum PartedModel::Origin;
      PartedModel& model = member.model;
      const std::span used = rest.first(model.parameters.size());
      rest = rest.subspan(used.size());
      const bool is_own = &model == &model_;
      const bool was_reached = std::ranges::count(used, std::byte{1}) > 0;
      if (!is_own && (!was_reached || model.origin == kOwnLoop)) continue;
      const PartedModel::Origin before = model.origin;
      if (before != kNone) model.drop_gradients();
      model.sync.AdoptMeans(member.gradients.Finish(plan, used, !model.is_sharded).value());
      model.origin = before == kNone ? kOtherLoop : kSeveralOtherLoops;
      if (is_own) model.origin = kOwnLoop;
    }
  }

  const PartRun run_;
  int next_;
  std::vector<double> weights_;  // Of all parts of the step.
  std::vector<Member> members_;
  std::optional<NoCollectives> alone_;
};

absl::Status CheckLoopHasEnded(const Step& step) {
  if (!step.record().parts.current) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "The loop over the parts has not ended. Let it run to its end, without a break, and call "
      "Update after it.");
}

}  // namespace

absl::Status PartedModel::CheckCanUpdate(const Step& step) const {
  if (origin != Origin::kSeveralOtherLoops) return CheckLoopHasEnded(step);
  return absl::FailedPreconditionError(
      absl::StrCat("The loops over the parts of several other models have reached '", name,
                   "', and it is unclear which should update it. Compute the losses in one loop."));
}

absl::Status PartedModel::EndStep(const Step& step) const {
  CONVOY_RETURN_IF_ERROR(CheckLoopHasEnded(step));
  if (origin == Origin::kOwnLoop) {
    return absl::FailedPreconditionError(
        absl::StrCat("The step has computed the parts of '", name,
                     "', but has not updated it. Call Update after the loop. For a larger batch, "
                     "use more parts."));
  }
  if (origin != Origin::kNone) drop_gradients();
  return absl::OkStatus();
}

PartLoop MakePartLoop(PartedModels& all, PartedModel& model, Step& step, Sampler* sampler) {
  if (all.parts == 0) return PartLoop(std::make_unique<PartOfRank>(all, model, step, sampler));
  return PartLoop(std::make_unique<PartsOfRun>(all, model, step, sampler));
}

}  // namespace convoy
