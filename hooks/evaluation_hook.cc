#include <utility>

#include "core/internal/macros.h"
#include "hooks/bad_state.h"
#include "hooks/closing_metrics.h"
#include "hooks/evaluate.h"
#include "monitored/internal/hook_metrics.h"

namespace convoy {
namespace {

class Evaluator final : public Hook {
 public:
  Evaluator(Evaluation evaluation, Every every, bool at_end)
      : evaluation_(std::move(evaluation)), trigger_(every), at_end_(at_end) {}

  absl::Status Begin(Scaffold& scaffold) override {
    scaffold_ = &scaffold;
    CONVOY_RETURN_IF_ERROR(CheckEvaluation(evaluation_));
    return trigger_.Check();
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    evaluated_step_.reset();
    if (trigger_.is_periodic()) HookMetrics::ExpectNames(context);
    if (at_end_) AnnounceClosingMetrics(context, evaluation_.name);
    return absl::OkStatus();
  }

  // Evaluates here and not in AfterRun, so that every guard has checked the step first, whatever
  // the order of the hooks.
  absl::Status AfterStep(HookContext& context) override {
    return trigger_.Due(context) ? Run(context) : absl::OkStatus();
  }

  absl::Status End(HookContext& context) override {
    const bool due =
        at_end_ && !context.state().stop_agreed && evaluated_step_ != context.global_step();
    return due ? Run(context) : absl::OkStatus();
  }

 private:
  absl::Status Run(HookContext& context) {
    evaluated_step_ = context.global_step();
    CONVOY_ASSIGN_OR_RETURN(const bool is_bad, StateIsBad(context, "an evaluation"));
    if (is_bad) return absl::OkStatus();
    CONVOY_ASSIGN_OR_RETURN(Summaries summaries,
                            EvaluateAndPrint(*scaffold_, evaluation_, context.global_step()));
    for (auto& [name, value] : summaries) context.Log(std::move(name), std::move(value));
    HookMetrics::NamesHaveCome(context, /*from_evaluation=*/true);
    return absl::OkStatus();
  }

  const Evaluation evaluation_;
  Trigger trigger_;
  const bool at_end_;
  const Scaffold* scaffold_ = nullptr;
  std::optional<int64_t> evaluated_step_;
};

}  // namespace

std::shared_ptr<Hook> EvaluationHook(Evaluation evaluation, Every every, bool at_end) {
  return std::make_shared<Evaluator>(std::move(evaluation), every, at_end);
}

}  // namespace convoy
