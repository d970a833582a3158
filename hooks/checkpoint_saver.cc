#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/macros.h"
#include "hooks/trigger.h"

namespace convoy {
namespace {

class CheckpointSaver final : public Hook {
 public:
  CheckpointSaver(std::shared_ptr<Saver> saver, Every every)
      : saver_(std::move(saver)), trigger_(every) {}

  absl::Status Begin(Scaffold& /*scaffold*/) override {
    return saver_ ? trigger_.Check() : absl::InvalidArgumentError("It needs a Saver.");
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    trigger_.Restart(context.job().clock());
    return trigger_.is_periodic() ? Save(context) : absl::OkStatus();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    if (run.job().is_chief() && trigger_.DueByTime(run.job().clock())) {
      run.RequestSave();
      trigger_.Restart(run.job().clock());
    }
    return absl::OkStatus();
  }

  absl::Status AfterStep(HookContext& context) override {
    const bool due = trigger_.DueByStep(context.global_step()) || context.save_agreed();
    return due ? Save(context) : saver_->Poll();
  }

  absl::Status End(HookContext& context) override {
    CONVOY_RETURN_IF_ERROR(Save(context));
    return saver_->Wait();
  }

 private:
  absl::Status Save(HookContext& context) {
    Job& job = context.job();
    uint8_t blocked = context.saves_blocked() ? 1 : 0;
    CONVOY_RETURN_IF_ERROR(
        job.communicator().AllReduce(blocked, {.op = ReduceOp::kMax, .label = "a save"}).Wait());
    if (blocked == 0) {
      trigger_.Restart(job.clock());
      return saver_->Save(context.global_step());
    }
    if (job.is_chief()) {
      job.log().Warning(
          absl::StrCat("Step ", context.global_step(), " is not saved: a hook found it bad."));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Saver> saver_;
  Trigger trigger_;
};

}  // namespace

std::shared_ptr<Hook> CheckpointSaverHook(std::shared_ptr<Saver> saver, Every every) {
  return std::make_shared<CheckpointSaver>(std::move(saver), every);
}

}  // namespace convoy
