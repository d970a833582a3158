#include "monitored/internal/hook_metrics.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "monitored/hook_board.h"
#include "monitored/internal/metric_sums.h"

namespace convoy {

HookMetrics& HookMetrics::Of(const HookContext& context) { return context.board().metrics; }

absl::Status HookMetrics::Claim(const std::string& name) {
  const size_t owner = owners_.try_emplace(name, caller_).first->second;
  if (owner == caller_) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Another hook, ", hook_names_[owner], ", logs '", name,
                   "' too, and their values would be mixed. Give each metric, or each evaluation, "
                   "a name of its own."));
}

std::set<std::string> HookMetrics::names() const {
  std::set<std::string> names;
  for (const auto& [name, owner] : owners_) names.insert(name);
  return names;
}

void HookMetrics::Offer(const HookContext& context, std::string name, double value) {
  HookMetrics& metrics = Of(context);
  const Step* step = context.session().last_step();
  if (step != nullptr && MetricSums::HasLogged(*step, name)) {
    metrics.offered_.erase(name);
    metrics.withdrawn_.insert(name);
  }
  if (metrics.owners_.contains(name) || metrics.withdrawn_.contains(name)) return;
  metrics.offered_.insert(name);
  const bool is_alone = context.job().communicator().services().refuses();
  Summaries& logged = is_alone ? context.board().logged_alone : context.board().logged;
  logged.push_back({.name = std::move(name), .value = value});
}

void HookMetrics::Withdraw(const HookContext& context, const std::string& name) {
  if (Of(context).offered_.erase(name) == 0) return;
  Of(context).withdrawn_.insert(name);
  for (Summaries* logged : {&context.board().logged, &context.board().logged_alone}) {
    std::erase_if(*logged, [&](const Summary& summary) { return summary.name == name; });
  }
}

void HookMetrics::ExpectNames(const HookContext& context) {
  if (context.job().communicator().services().refuses()) return;
  HookMetrics& metrics = Of(context);
  metrics.expected_.insert(metrics.caller_);
}

void HookMetrics::NamesHaveCome(const HookContext& context, bool from_evaluation) {
  HookMetrics& metrics = Of(context);
  metrics.expected_.erase(metrics.caller_);
  metrics.has_evaluated_ |= from_evaluation;
}

Summaries AverageRepeats(Summaries summaries) {
  MetricSums sums;
  for (const auto& [name, value] : summaries) {
    if (const double* scalar = std::get_if<double>(&value)) sums.Add(name, *scalar, /*weight=*/1);
  }
  Metrics means = sums.Means();
  Summaries merged;
  for (Summary& summary : summaries) {
    if (!std::holds_alternative<double>(summary.value)) {
      merged.push_back(std::move(summary));
    } else if (const auto mean = means.extract(summary.name)) {
      merged.push_back({std::move(summary.name), mean.mapped()});
    }
  }
  return merged;
}

}  // namespace convoy
