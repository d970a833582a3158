#include "train/schedule.h"

#include <algorithm>
#include <memory>

#include "absl/strings/str_format.h"

namespace convoy::train {
namespace {

using Decay = WarmupAndDecay::Decay;

class SavedSchedule final : public State, public StepListener {
 public:
  SavedSchedule(Job& job, const ScheduleFlags& flags, int64_t last_step)
      : job_(job), flags_(flags), last_step_(last_step) {}

  double RateAt(int64_t step) const {
    if (step <= decay_from_) return WarmupAndDecay{peak_, warmup_steps_}(step);
    return WarmupAndDecay{peak_, decay_from_, decay_, decay_steps_, peak_ * decay_to_}(step);
  }

  absl::Status Save(StateWriter& writer) const override {
    const auto decay = static_cast<uint8_t>(decay_);
    writer.Write("peak", peak_);
    writer.Write("warmup_steps", warmup_steps_);
    writer.Write("decay", decay);
    writer.Write("decay_from", decay_from_);
    writer.Write("decay_steps", decay_steps_);
    writer.Write("decay_to", decay_to_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    auto decay = static_cast<uint8_t>(decay_);
    reader.Read("peak", peak_);
    reader.Read("warmup_steps", warmup_steps_);
    reader.Read("decay", decay);
    reader.Read("decay_from", decay_from_);
    reader.Read("decay_steps", decay_steps_);
    reader.Read("decay_to", decay_to_);
    decay_ = static_cast<Decay>(decay);
    return absl::OkStatus();
  }

  void SessionBegins(int64_t step) override {
    const bool is_decaying = decay_ != Decay::kNone && step > decay_from_;
    peak_ = flags_.peak.value_or(peak_);
    warmup_steps_ = flags_.warmup_steps.value_or(warmup_steps_);
    decay_ = flags_.decay.value_or(decay_);
    decay_to_ = flags_.decay_to.value_or(decay_to_);
    if (decay_ == Decay::kNone) {
      if (flags_.decay_steps || flags_.decay_to) {
        ThrowIfFailed(absl::InvalidArgumentError(
            "--decay-steps and --decay-to have no effect on a constant rate. Give --schedule "
            "cosine or linear, or leave them out."));
      }
      decay_from_ = warmup_steps_;
      decay_steps_ = 0;
      return;
    }

    decay_from_ = std::max(warmup_steps_, is_decaying ? decay_from_ : step);
    // Until a decay has begun, its end can follow the run's without a jump.
    if (!is_decaying) decay_steps_ = std::max({decay_steps_, last_step_, decay_from_ + 1});
    decay_steps_ = flags_.decay_steps.value_or(decay_steps_);
    if (decay_steps_ <= decay_from_) {
      ThrowIfFailed(absl::InvalidArgumentError(absl::StrFormat(
          "The learning rate would fall from step %d to step %d. Raise --decay-steps%s.",
          decay_from_, decay_steps_,
          decay_from_ == warmup_steps_ ? ", or lower --warmup-steps" : "")));
    }
    if (job_.is_chief() && !flags_.decay_steps && decay_steps_ < last_step_) {
      job_.log().Info(absl::StrFormat(
          "The run keeps its schedule, so the learning rate stays at %g from step %d on. "
          "--decay-steps changes that.",
          RateAt(decay_steps_), decay_steps_));
    }
  }

 private:
  Job& job_;
  const ScheduleFlags flags_;
  const int64_t last_step_;

  double peak_ = kDefaultRate;
  int64_t warmup_steps_ = 0;
  Decay decay_ = Decay::kNone;
  int64_t decay_from_ = 0;   // The last step at the peak.
  int64_t decay_steps_ = 0;  // The first step at the floor.
  double decay_to_ = kDefaultDecayTo;
};

}  // namespace

Schedule AddSchedule(Scaffold& scaffold, const ScheduleFlags& flags, int64_t last_step) {
  const auto schedule = std::make_shared<SavedSchedule>(scaffold.job(), flags, last_step);
  scaffold.AddState("schedule", schedule);
  scaffold.AddStepListener(schedule);
  return [schedule](int64_t step) { return schedule->RateAt(step); };
}

}  // namespace convoy::train
