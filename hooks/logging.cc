#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/internal/macros.h"
#include "hooks/periodic.h"
#include "session_manager/internal/run_plan.h"

namespace convoy {
namespace {

absl::Status Print(const HookContext& context, const std::vector<AnyOp>& ops,
                   const Values& values) {
  if (!context.job().is_chief()) return absl::OkStatus();
  Summaries summaries;
  for (const AnyOp& op : ops) {
    const std::optional<double> value = values.Scalar(op);
    if (!value) {
      return absl::InvalidArgumentError(
          absl::StrCat("Op '", op.name(), "' is no scalar. Log an op that reduces it to one."));
    }
    summaries.push_back({op.name(), *value});
  }
  return TerminalSink(context.job().log())->Write(context.global_step(), summaries);
}

class Logging final : public Periodic {
 public:
  Logging(std::vector<AnyOp> ops, Every every, bool at_end)
      : Periodic("Logging", every, std::move(ops),
                 [this](AfterRunContext& run) { return Print(run, fetches(), run.values()); }),
        at_end_(at_end) {}

  // Checks the ops before training starts, so that a mistake in them fails early.
  absl::Status AfterCreateSession(HookContext& context) override {
    if (!at_end_) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(const bool is_step,
                            IsStep(context.session().graph(), {.fetches = fetches()}));
    return is_step ? absl::InvalidArgumentError("With at_end, no op may need a step.")
                   : absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    if (!at_end_) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(const Values values, context.session().Run({.fetches = fetches()}));
    return Print(context, fetches(), values);
  }

 private:
  const bool at_end_;
};

}  // namespace

std::shared_ptr<Hook> LoggingHook(std::vector<AnyOp> ops, Every every, bool at_end) {
  return std::make_shared<Logging>(std::move(ops), every, at_end);
}

}  // namespace convoy
