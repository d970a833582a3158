#include <utility>

#include "convoy/hooks/stock_hooks.h"
#include "core/internal/macros.h"
#include "session_manager/internal/run_plan.h"

namespace convoy {
namespace {

class FinalOps final : public Hook {
 public:
  FinalOps(RunArgs args, std::function<void(const Values&)> receive)
      : args_(std::move(args)), receive_(std::move(receive)) {}

  // Checks the ops before training starts, so that a mistake in them fails early.
  absl::Status AfterCreateSession(HookContext& context) override {
    CONVOY_ASSIGN_OR_RETURN(const bool is_step, IsStep(context.session().graph(), args_));
    return is_step ? absl::InvalidArgumentError("No final op may need a step.") : absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    CONVOY_ASSIGN_OR_RETURN(const Values values, context.session().Run(args_));
    if (receive_) receive_(values);
    return absl::OkStatus();
  }

 private:
  const RunArgs args_;
  const std::function<void(const Values&)> receive_;
};

}  // namespace

std::shared_ptr<Hook> FinalOpsHook(RunArgs args, std::function<void(const Values&)> receive) {
  return std::make_shared<FinalOps>(std::move(args), std::move(receive));
}

}  // namespace convoy
