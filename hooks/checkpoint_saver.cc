#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/internal/macros.h"
#include "hooks/bad_state.h"
#include "hooks/snapshot_step.h"
#include "state/internal/checkpointer.h"

namespace convoy {
namespace {

class CheckpointSaver final : public Hook {
 public:
  CheckpointSaver(std::shared_ptr<Saver> saver, Every every, CheckpointListeners listeners)
      : saver_(std::move(saver)), trigger_(every), listeners_(std::move(listeners)) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (!saver_) return absl::InvalidArgumentError("It needs a Saver.");
    if (std::ranges::count(listeners_, nullptr) > 0) {
      return absl::InvalidArgumentError("One of its listeners is null.");
    }
    CONVOY_RETURN_IF_ERROR(trigger_.Check());
    saver_->checkpointer().UseSnapshots();
    return Tell(&CheckpointListener::Begin, scaffold);
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    // A step that comes from a snapshot in memory is no more due for a checkpoint than it was.
    const std::optional<int64_t> restored = context.session().restored_step();
    const bool is_from_memory = restored && saver_->checkpointer().snapshots() != nullptr &&
                                restored != saver_->latest_step();
    return trigger_.is_periodic() && !is_from_memory ? SaveUnlessBlocked(context)
                                                     : absl::OkStatus();
  }

  bool takes_checkpoints() const override { return true; }

  absl::Status SaveStep(HookContext& context) override {
    const bool due = trigger_.Due(context) || context.state().save_agreed;
    CONVOY_RETURN_IF_ERROR(due ? SaveUnlessBlocked(context) : saver_->Poll());
    return TendSnapshots(context, *saver_, /*is_saved=*/due);
  }

  absl::Status End(HookContext& context) override {
    CONVOY_RETURN_IF_ERROR(SaveUnlessBlocked(context));
    CONVOY_RETURN_IF_ERROR(saver_->Wait());
    CONVOY_RETURN_IF_ERROR(saver_->checkpointer().AwaitMirror());
    return Tell(&CheckpointListener::End, context);
  }

 private:
  template <typename Argument>
  absl::Status Tell(absl::Status (CheckpointListener::*method)(Argument&), Argument& argument) {
    for (const auto& listener : listeners_) CONVOY_RETURN_IF_ERROR((*listener.*method)(argument));
    return absl::OkStatus();
  }

  absl::Status Save(HookContext& context) {
    const int64_t step = context.global_step();
    const bool tells = !listeners_.empty() && saver_->latest_step() != step;
    if (tells) CONVOY_RETURN_IF_ERROR(Tell(&CheckpointListener::BeforeSave, context));
    CONVOY_RETURN_IF_ERROR(saver_->Save(step, context.state().save_metric));
    if (!tells) return absl::OkStatus();
    CONVOY_RETURN_IF_ERROR(saver_->Wait());
    return Tell(&CheckpointListener::AfterSave, context);
  }

  absl::Status SaveUnlessBlocked(HookContext& context) {
    const Job& job = context.job();
    CONVOY_ASSIGN_OR_RETURN(const bool is_bad, StateIsBad(context, "a save"));
    if (!is_bad) return Save(context);
    if (job.is_chief()) {
      job.log().Warning(
          absl::StrCat("Step ", context.global_step(), " is not saved: a hook found it bad."));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Saver> saver_;
  Trigger trigger_;
  const CheckpointListeners listeners_;
};

}  // namespace

std::shared_ptr<Hook> CheckpointSaverHook(std::shared_ptr<Saver> saver, Every every,
                                          CheckpointListeners listeners) {
  return std::make_shared<CheckpointSaver>(std::move(saver), every, std::move(listeners));
}

}  // namespace convoy
