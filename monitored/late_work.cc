#include "monitored/internal/late_work.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "convoy/core/status.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"
#include "monitored/hook_board.h"

namespace convoy {

LateWork& LateWork::Of(const HookContext& context) { return context.board().late_work; }

bool LateWork::IsWanted(const HookContext& context) {
  return context.job().gpu() && !context.job().communicator().services().refuses();
}

void LateWork::Add(const HookContext& context, std::string hook, Work work) {
  entries_.push_back({context.global_step(), std::move(hook), std::move(work)});
  ++added_;
}

absl::Status LateWork::Finish(HookContext& context) {
  JobServices& job = context.job().services();
  while (error_.ok() && !entries_.empty()) {
    const Entry entry = std::move(entries_.front());
    entries_.pop_front();
    const ActivityScope scope(job.activity(), Activity::kHook, entry.place, "AfterRun");
    const absl::Status status = CatchExceptions([&] { return entry.work(context); });
    if (status.ok()) continue;
    job.set_step(entry.step);  // The error belongs to that step, and not to the one after it.
    error_ = job.Locate(status, absl::StrCat("hook ", entry.place, "::AfterRun"));
  }
  return IsEndOfInput(error_) ? std::exchange(error_, absl::OkStatus()) : error_;
}

absl::Status LateWork::KeepOnlyWhatAllHave(Communicator& ranks) {
  int64_t common = added_;
  CONVOY_RETURN_IF_ERROR(
      ranks.AllReduce(common, {.op = ReduceOp::kMin, .label = "the hooks' late work"}).Wait());
  for (; added_ > common && !entries_.empty(); --added_) entries_.pop_back();
  return absl::OkStatus();
}

}  // namespace convoy
