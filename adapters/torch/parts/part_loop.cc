// The loop over a step's parts. PartsOfRun::Advance reads from top to bottom as the loop does.
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/blocks/round_averaging.h"
#include "adapters/torch/parts/part_averaging.h"
#include "adapters/torch/parts/parted_models.h"
#include "adapters/torch/tensor_copies.h"
#include "collectives/internal/no_collectives.h"
#include "core/internal/macros.h"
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
        own_(all.scaffold->PartsOfRank(step.job(), all.parts)) {}

  bool Advance() override {
    if (begun_ == 0) {
      BeginLoop();
    } else {
      alone_.reset();
      averaging_->Take(number(), EndPart(step_));
      ResetBuffers();
    }
    if (begun_ == own_.count) {
      averaging_->Finish();
      averaging_.reset();
      ShareBuffersOfFirstPart();
      BeginStream(/*stream=*/-1);  // The rest of the step draws the same numbers on all ranks.
      return false;
    }
    step_.job().Progress();
    alone_.emplace(step_.communicator(),
                   "ranks have different numbers of parts, so a part cannot use collectives. Log "
                   "the value, or call the collective after the loop.");
    Enter(own_.At(begun_), /*begins_loop=*/begun_ == 0);
    BeginStream(own_.At(begun_++));
    return true;
  }

 private:
  struct Buffers {
    TensorCopies before;
    TensorCopies of_first_part;
  };

  void BeginStream(int stream) const {
    for (const auto& listener : all_.scaffold->listeners)
      listener->RandomStreamBegins(KeyOf(stream));
  }

  void BeginLoop() {
    if (model_.origin == PartedModel::Origin::kOwnLoop) {
      ThrowIfFailed(absl::FailedPreconditionError(
          absl::StrCat("A second loop over the parts has begun before '", model_.name,
                       "' was updated. Compute all of its losses in one loop, or call Update.")));
    }
    model_.drop_gradients();
    averaging_ = model_.blocks != nullptr ? AverageInRounds(all_, model_, *model_.blocks, step_)
                                          : AverageInRuns(all_, model_, step_);
    buffers_.resize(all_.models.size());
    for (size_t m = 0; own_.count > 1 && m < buffers_.size(); ++m) {
      buffers_[m].before.Take(all_.models[m]->buffers);
    }
  }

  // Every part starts from the buffers that the loop has found.
  void ResetBuffers() {
    if (begun_ == own_.count) return;
    for (size_t m = 0; number() == 0 && m < buffers_.size(); ++m) {
      buffers_[m].of_first_part.Take(all_.models[m]->buffers);
    }
    for (const Buffers& buffers : buffers_) buffers.before.PutBack();
  }

  void ShareBuffersOfFirstPart() const {
    for (size_t m = 0; m < buffers_.size(); ++m) {
      buffers_[m].of_first_part.PutBack();
      ThrowIfFailed(all_.models[m]->share_buffers());
    }
  }

  const OwnParts own_;
  int begun_ = 0;
  std::unique_ptr<PartAveraging> averaging_;
  std::vector<Buffers> buffers_;  // For each model.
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
