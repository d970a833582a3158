#include "examples/lm/schedule.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "convoy/checkpoint/tensor_source.h"

namespace lm {
namespace {

constexpr double kFloor = 0.1;

// Whether the learning rate in the checkpoint of `step` has decayed to its floor.
bool HasDecayed(const std::filesystem::path& run_dir, int64_t step) {
  const auto checkpoint = convoy::OpenTensorSource(run_dir, step).value();
  const auto read = [&](const char* name) {
    double value = 0;
    convoy::ThrowIfFailed(checkpoint->Read(name, std::as_writable_bytes(std::span(&value, 1))));
    return value;
  };
  return std::abs((read("optimizer/adamw/0/lr") / read("flags/lr")) - kFloor) < 1e-12;
}

class SavedSchedule final : public convoy::State, public convoy::StepListener {
 public:
  // A run that is shorter than the default follows the start of the default run's schedule.
  SavedSchedule(convoy::Job& job, const Flags& flags, int64_t last_step)
      : job_(job),
        flags_(flags),
        last_step_(last_step),
        shape_{.peak = 1,
               .warmup_steps = flags.warmup_steps,
               .decay = convoy::WarmupAndDecay::Decay::kCosine,
               .last_step = flags.decay_steps.value_or(
                   std::max({last_step, kDefaultSteps, flags.warmup_steps + 1})),
               .floor = kFloor} {}

  double& peak_rate() { return peak_rate_; }
  double RateAt(int64_t step) const { return peak_rate_ * shape_(step); }

  absl::Status Save(convoy::StateWriter& writer) const override {
    writer.Write("warmup_steps", shape_.warmup_steps);
    writer.Write("decay_steps", shape_.last_step);
    return absl::OkStatus();
  }

  absl::Status Restore(convoy::StateReader& reader) override {
    if (!flags_.warmup_is_given) reader.Read("warmup_steps", shape_.warmup_steps);
    if (!flags_.decay_steps) lacks_decay_ = !reader.Read("decay_steps", shape_.last_step);
    return absl::OkStatus();
  }

  void SessionBegins(int64_t step) override {
    if (flags_.lr_is_given) peak_rate_ = flags_.lr;
    // If the checkpoint lacks the schedule, its learning rate still shows whether the decay is
    // over.
    if (std::exchange(lacks_decay_, false) && step > shape_.warmup_steps) {
      if (job_.is_chief() && HasDecayed(flags_.run_dir, step)) shape_.last_step = step;
      convoy::ThrowIfFailed(job_.communicator().Broadcast(shape_.last_step, 0).Wait());
    }
    if (shape_.last_step <= shape_.warmup_steps) {  // Either value may come from the checkpoint.
      convoy::ThrowIfFailed(absl::InvalidArgumentError(
          absl::StrFormat("--decay-steps %d is not past --warmup-steps %d. Change either.",
                          shape_.last_step, shape_.warmup_steps)));
    }
    if (job_.is_chief() && !flags_.decay_steps && shape_.last_step < last_step_) {
      job_.log().Info(absl::StrFormat(
          "The run keeps its schedule, so the rate stays at a tenth of its peak from step %d on. "
          "--decay-steps changes that.",
          shape_.last_step));
    }
  }

 private:
  convoy::Job& job_;
  const Flags& flags_;
  const int64_t last_step_;
  convoy::WarmupAndDecay shape_;
  double peak_rate_ = flags_.lr;
  bool lacks_decay_ = false;
};

}  // namespace

convoy::Schedule AddSchedule(convoy::Scaffold& scaffold, const Flags& flags, int64_t last_step) {
  const auto schedule = std::make_shared<SavedSchedule>(scaffold.job(), flags, last_step);
  scaffold.AddVariable("flags/lr", schedule->peak_rate());
  scaffold.AddState("optional/schedule", schedule);
  scaffold.AddStepListener(schedule);
  return [schedule](int64_t step) { return schedule->RateAt(step); };
}

}  // namespace lm
