#include "hooks/nan_check_at_saves.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "monitored/internal/late_work.h"

namespace convoy {
namespace {

// This many skipped updates in a row stop the run. Dynamic loss scaling settles in far fewer.
constexpr int kHopelessSkips = 100;

constexpr const char* kUnguardedRemedy =
    " Set on_non_finite to find the step, the rank and the tensor in which it begins.";

class NanCheckAtSaves final : public Hook {
 public:
  NanCheckAtSaves(Every saves, int limit) : saves_(saves), limit_(limit) {}

  absl::Status AfterCreateSession(HookContext& /*context*/) override {
    skipped_in_a_row_ = 0;
    return absl::OkStatus();
  }

  // convoy's optimizers check gradients even without a guard, and all ranks get the same result.
  absl::Status AfterRun(AfterRunContext& run) override {
    if (run.step() == nullptr) return absl::OkStatus();
    if (!LateWork::IsWanted(run)) return Count(run, *run.step());
    LateWork::Of(run).Add(
        run, name(), [this, step = *run.step()](HookContext& later) { return Count(later, step); });
    return absl::OkStatus();
  }

  absl::Status SaveStep(HookContext& context) override {
    const bool saves =
        context.session().saver() && (saves_.Due(context) || context.state().save_agreed);
    return saves ? CheckLoss(context) : absl::OkStatus();
  }

  // Skipped updates leave the weights intact, so failing because of them does not block the save.
  absl::Status End(HookContext& context) override {
    CONVOY_RETURN_IF_ERROR(CheckLoss(context));
    const bool may_recover = context.state().stop_agreed && !is_hopeless();
    if (skipped_in_a_row_ <= limit_ || may_recover) return absl::OkStatus();
    return Diverged(context, absl::StrCat("the last ", skipped_in_a_row_,
                                          " updates were skipped for their gradients"));
  }

 private:
  bool is_hopeless() const { return skipped_in_a_row_ > std::max(limit_, kHopelessSkips - 1); }

  absl::Status Count(HookContext& context, const Step& step) {
    skipped_in_a_row_ = step.gradients_finite() ? 0 : skipped_in_a_row_ + 1;
    if (skipped_in_a_row_ == 1 && context.job().is_chief()) {
      context.job().log().Warning(absl::StrCat("The gradients of step ", step.number(),
                                               " are not finite, so its update is skipped."));
    }
    if (is_hopeless()) context.StopTogether();
    return absl::OkStatus();
  }

  static absl::Status CheckLoss(HookContext& context) {
    const Step* step = context.session().last_step();
    // The mean over no samples is NaN, and the loss of a skipped update has done no harm.
    if (step == nullptr || step->samples() == 0 || step->skipped_update() ||
        context.state().saves_blocked || std::isfinite(step->loss().value_or(0))) {
      return absl::OkStatus();
    }
    context.BlockSaves();
    return Diverged(context, absl::StrCat("the loss is not finite on rank ", context.job().rank()));
  }

  static absl::Status Diverged(const HookContext& context, absl::string_view cause) {
    return OfWholeJob(
        absl::InternalError(absl::StrCat("Training has diverged by step ", context.global_step(),
                                         ": ", cause, ".", kUnguardedRemedy)));
  }

  const Trigger saves_;
  const int limit_;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace

std::shared_ptr<Hook> NanCheckAtSavesHook(Every saves, int limit) {
  return std::make_shared<NanCheckAtSaves>(saves, limit);
}

}  // namespace convoy
