#include <utility>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/stock_hooks.h"
#include "core/macros.h"
#include "session_manager/run_plan.h"

namespace convoy {
namespace {

class Logging final : public Hook {
 public:
  Logging(std::vector<AnyOp> ops, Every every, bool at_end)
      : ops_(std::move(ops)), trigger_(every), at_end_(at_end) {}

  absl::Status Begin(Scaffold& /*scaffold*/) override { return trigger_.Check(); }

  absl::Status BeforeRun(BeforeRunContext& run) override {
    due_ = trigger_.Due(run);
    if (due_) {
      for (const AnyOp& op : ops_) run.Fetch(op);
    }
    return absl::OkStatus();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    return due_ ? Log(run, run.values()) : absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    if (!at_end_) return absl::OkStatus();
    const RunArgs args{.fetches = ops_};
    CONVOY_ASSIGN_OR_RETURN(const RunPlan plan, PlanRun(context.session().graph(), args));
    if (plan.is_step) return absl::InvalidArgumentError("With at_end, no op may need a step.");
    CONVOY_ASSIGN_OR_RETURN(const Values values, context.session().Run(args));
    return Log(context, values);
  }

 private:
  absl::Status Log(const HookContext& context, const Values& values) const {
    if (!context.job().is_chief()) return absl::OkStatus();
    std::string line = absl::StrCat("step ", context.global_step());
    const char* separator = ": ";
    for (const AnyOp& op : ops_) {
      const std::optional<double> value = values.Scalar(op);
      if (!value) {
        return absl::InvalidArgumentError(
            absl::StrCat("Op '", op.name(), "' is no scalar. Log an op that reduces it to one."));
      }
      absl::StrAppend(&line, std::exchange(separator, ", "), op.name(), " = ", *value);
    }
    context.job().log().Info(line);
    return absl::OkStatus();
  }

  const std::vector<AnyOp> ops_;
  Trigger trigger_;
  const bool at_end_;
  bool due_ = false;
};

}  // namespace

std::shared_ptr<Hook> LoggingHook(std::vector<AnyOp> ops, Every every, bool at_end) {
  return std::make_shared<Logging>(std::move(ops), every, at_end);
}

}  // namespace convoy
