#include "convoy/monitored/hook.h"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include "convoy/monitored/monitored_session.h"
#include "monitored/vote.h"
#include "session_manager/run_plan.h"

namespace convoy {

Job& HookContext::job() const { return session().job(); }
Session& HookContext::session() const { return owner_.raw(); }
Coordinator& HookContext::coordinator() const { return owner_.coordinator_; }
int64_t HookContext::global_step() const { return owner_.global_step(); }

void HookContext::RequestStop() { owner_.vote_->Wish(Vote::kStop); }
void HookContext::RequestSave() { owner_.vote_->Wish(Vote::kSave); }
bool HookContext::save_agreed() const { return owner_.vote_->agreed(Vote::kSave); }
void HookContext::StopTogether() { owner_.stopped_ = true; }
void HookContext::BlockSaves() { owner_.saves_blocked_ = true; }
bool HookContext::saves_blocked() const { return owner_.saves_blocked_; }

bool BeforeRunContext::is_step() const {
  const absl::StatusOr<RunPlan> plan = PlanRun(session().graph(), caller_args_);
  return plan.ok() && plan->is_step;
}

std::string Hook::name() const {
  const char* mangled = typeid(*this).name();
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  const std::string name = readable ? readable.get() : mangled;
  const size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

}  // namespace convoy
