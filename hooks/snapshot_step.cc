#include "hooks/snapshot_step.h"

#include <cmath>

#include "convoy/monitored/trigger.h"
#include "core/internal/macros.h"
#include "monitored/internal/late_work.h"
#include "state/internal/checkpointer.h"

namespace convoy {
namespace {

// How often the ranks ask each other whether all are ready. It follows the chief's training time,
// which the vote gives to all of them, so they ask in the same steps.
constexpr absl::Duration kTimeBetweenQuestions = absl::Milliseconds(50);

absl::StatusOr<bool> HoldsOnEveryRank(const HookContext& context, bool own, const char* label) {
  uint8_t holds = own ? 1 : 0;
  CONVOY_RETURN_IF_ERROR(
      context.job().communicator().AllReduce(holds, {.op = ReduceOp::kMin, .label = label}).Wait());
  return holds != 0;
}

// With the guard turned off, nothing else has looked at the loss. The mean over no samples is NaN,
// and the loss of a skipped update has done no harm.
bool HasHarmlessLoss(const Step& step) {
  return step.samples() == 0 || step.skipped_update() || std::isfinite(step.loss().value_or(0));
}

}  // namespace

absl::Status TendSnapshots(HookContext& context, Saver& saver, bool is_saved) {
  Snapshots* const snapshots = saver.checkpointer().snapshots();
  if (snapshots == nullptr) return absl::OkStatus();
  // On a GPU, the guards have not checked this step yet, and it may cast doubt on the one before.
  if (snapshots->awaits_confirmation())
    CONVOY_RETURN_IF_ERROR(LateWork::Of(context).Finish(context));
  if (context.state().saves_blocked) snapshots->Distrust();

  // A request to save or to stop takes effect up to one step after it was made, and no snapshot
  // holds it. So the last step's snapshot counts only now that this step has brought neither.
  if (is_saved || context.state().stop_agreed) {
    snapshots->Abandon();
    return absl::OkStatus();
  }
  snapshots->Confirm();

  if (!Trigger({.time = kTimeBetweenQuestions}).Due(context)) return absl::OkStatus();
  CONVOY_ASSIGN_OR_RETURN(const bool are_ready,
                          HoldsOnEveryRank(context, snapshots->IsReady(), "ready for a snapshot"));
  if (!are_ready) return absl::OkStatus();

  // The last save has ended now. If it has failed, a restart must make that step again.
  CONVOY_RETURN_IF_ERROR(saver.Poll());
  CONVOY_RETURN_IF_ERROR(LateWork::Of(context).Finish(context));
  const bool is_good =
      !context.state().saves_blocked && HasHarmlessLoss(*context.session().last_step());
  CONVOY_ASSIGN_OR_RETURN(const bool are_good, HoldsOnEveryRank(context, is_good, "a snapshot"));
  return are_good ? snapshots->Take(context.global_step()) : absl::OkStatus();
}

}  // namespace convoy
