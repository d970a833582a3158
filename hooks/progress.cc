#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "convoy/hooks/stock_hooks.h"

namespace convoy {
namespace {

constexpr absl::Duration kRedrawInterval = absl::Milliseconds(200);
constexpr absl::Duration kPlainLineInterval = absl::Seconds(5);
// The time constant of the moving average that gives the rate.
constexpr absl::Duration kRateMemory = absl::Seconds(10);

std::string AsClockTime(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

class Progress final : public Hook {
 public:
  explicit Progress(std::optional<int64_t> last_step) : last_step_(last_step) {}

  absl::Status AfterCreateSession(HookContext& context) override {
    measured_step_ = logged_step_ = context.global_step();
    measured_at_ = context.job().clock().Now();
    logged_at_ = absl::InfinitePast();
    recent_steps_ = recent_seconds_ = 0;
    if (context.job().is_chief() && last_step_ > 0 && context.global_step() >= last_step_) {
      context.job().log().Info(absl::StrCat("The run has reached its last step, ", *last_step_,
                                            ". To train, raise that or use a new run directory."));
    }
    return absl::OkStatus();
  }

  absl::Status AfterStep(HookContext& context) override {
    if (!context.job().is_chief()) return absl::OkStatus();
    const absl::Time now = context.job().clock().Now();
    const bool plain_line_is_due = now - logged_at_ >= kPlainLineInterval;
    // Build the line only if it will be shown, since reading the loss makes the host wait for a
    // GPU.
    if (now - measured_at_ < kRedrawInterval || !(is_live_ || plain_line_is_due)) {
      return absl::OkStatus();
    }
    const std::string line = Measure(context, now);
    is_live_ = context.job().log().ShowLiveLine(line);
    if (!is_live_ && plain_line_is_due) {
      context.job().log().Info(line);
      logged_at_ = now;
      logged_step_ = context.global_step();
    }
    return absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    if (context.job().is_chief() && context.global_step() != logged_step_) {
      context.job().log().Info(Measure(context, context.job().clock().Now()));
    }
    return absl::OkStatus();
  }

 private:
  std::string Measure(const HookContext& context, absl::Time now) {
    const int64_t step = context.global_step();
    const double kept = std::exp(-absl::FDivDuration(now - measured_at_, kRateMemory));
    recent_steps_ = (recent_steps_ * kept) + static_cast<double>(step - measured_step_);
    recent_seconds_ = (recent_seconds_ * kept) + absl::ToDoubleSeconds(now - measured_at_);
    measured_step_ = step;
    measured_at_ = now;

    std::string line = absl::StrCat("step ", step);
    if (last_step_ > 0)
      absl::StrAppend(&line, "/", *last_step_, " (", 100 * step / *last_step_, "%)");
    if (const Step* last = context.session().last_step(); last != nullptr && last->samples() > 0) {
      if (const auto loss = last->loss()) absl::StrAppendFormat(&line, "  loss %.4f", *loss);
    }
    if (recent_steps_ == 0 || recent_seconds_ == 0) return line;
    const double rate = recent_steps_ / recent_seconds_;
    if (rate >= 1) {
      absl::StrAppendFormat(&line, "  %.1f steps/s", rate);
    } else {
      absl::StrAppendFormat(&line, "  %.1f s/step", 1 / rate);
    }
    if (last_step_ > step) {
      absl::StrAppend(&line, "  ", AsClockTime(static_cast<double>(*last_step_ - step) / rate),
                      " left");
    }
    return line;
  }

  const std::optional<int64_t> last_step_;
  int64_t measured_step_ = 0;
  absl::Time measured_at_;
  int64_t logged_step_ = 0;
  absl::Time logged_at_;
  bool is_live_ = false;
  double recent_steps_ = 0;
  double recent_seconds_ = 0;
};

}  // namespace

std::shared_ptr<Hook> ProgressHook(std::optional<int64_t> last_step) {
  return std::make_shared<Progress>(last_step);
}

}  // namespace convoy
