#include "convoy/hooks/periodic_hook.h"

#include "hooks/periodic.h"
#include "monitored/internal/hook_metrics.h"

namespace convoy {

absl::Status Periodic::Begin(Scaffold& /*scaffold*/) { return trigger_.Check(); }

absl::Status Periodic::AfterCreateSession(HookContext& context) {
  if (trigger_.is_periodic()) HookMetrics::ExpectNames(context);
  return absl::OkStatus();
}

absl::Status Periodic::BeforeRun(BeforeRunContext& run) {
  due_ = trigger_.Due(run);
  if (due_) {
    for (const AnyOp& op : fetches_) run.Fetch(op);
  }
  return absl::OkStatus();
}

absl::Status Periodic::AfterRun(AfterRunContext& run) {
  if (!due_) return absl::OkStatus();
  HookMetrics::NamesHaveCome(run);
  return function_(run);
}

std::shared_ptr<Hook> detail::MakePeriodicHook(
    std::string name, Every every, std::vector<AnyOp> fetches,
    std::function<absl::Status(AfterRunContext&)> function) {
  return std::make_shared<Periodic>(std::move(name), every, std::move(fetches),
                                    std::move(function));
}

}  // namespace convoy
