#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/no_collectives.h"
#include "convoy/monitored/hook.h"
#include "core/internal/macros.h"
#include "session_manager/internal/scaffold_contents.h"

namespace convoy {
namespace {

class ChiefOnlyHook final : public Hook {
 public:
  explicit ChiefOnlyHook(std::shared_ptr<Hook> hook) : hook_(std::move(hook)) {}

  std::string name() const override { return hook_->name(); }

  absl::Status Begin(Scaffold& scaffold) override {
    const size_t states = scaffold.contents().saved.states.size();
    const size_t listeners = scaffold.contents().listeners.size();
    CONVOY_RETURN_IF_ERROR(OnChief(&Hook::Begin, scaffold));
    const bool adds_state = scaffold.contents().saved.states.size() != states;
    if (!adds_state && scaffold.contents().listeners.size() == listeners) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "A hook that runs on the chief alone cannot add ", adds_state ? "state" : "a step listener",
        ", which would split the replicas. Give it to every rank."));
  }
  absl::Status AfterCreateSession(HookContext& context) override {
    return OnChief(&Hook::AfterCreateSession, context);
  }
  absl::Status BeforeRun(BeforeRunContext& run) override { return OnChief(&Hook::BeforeRun, run); }
  absl::Status AfterRun(AfterRunContext& run) override { return OnChief(&Hook::AfterRun, run); }
  absl::Status AfterLog(AfterLogContext& log) override { return OnChief(&Hook::AfterLog, log); }
  absl::Status AfterStep(HookContext& context) override {
    return OnChief(&Hook::AfterStep, context);
  }
  absl::Status SaveStep(HookContext& context) override { return OnChief(&Hook::SaveStep, context); }
  absl::Status End(HookContext& context) override { return OnChief(&Hook::End, context); }

 private:
  template <typename Argument>
  absl::Status OnChief(absl::Status (Hook::*method)(Argument&), Argument& argument) {
    if (!argument.job().is_chief()) return absl::OkStatus();
    const NoCollectives alone(argument.job().communicator(),
                              "this hook runs on the chief alone, so the other ranks would never "
                              "join a collective. Give the hook to every rank.");
    return (*hook_.*method)(argument);
  }

  const std::shared_ptr<Hook> hook_;
};

}  // namespace

std::shared_ptr<Hook> ChiefOnly(std::shared_ptr<Hook> hook) {
  return hook ? std::make_shared<ChiefOnlyHook>(std::move(hook)) : nullptr;
}

}  // namespace convoy
