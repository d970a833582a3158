#include "convoy/monitored/hook.h"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "convoy/session_manager/saver.h"
#include "core/internal/macros.h"
#include "monitored/hook_board.h"
#include "monitored/internal/hook_metrics.h"
#include "monitored/internal/metric_sums.h"
#include "session_manager/internal/run_plan.h"
#include "state/internal/checkpointer.h"

namespace convoy {
namespace {

bool IsChiefOnly(const HookContext& context) {
  return context.job().communicator().services().refuses();
}

}  // namespace

SessionNotes& SessionNotes::Of(const HookContext& context) { return context.board().notes; }

Job& HookContext::job() const { return session().job(); }
Session& HookContext::session() const { return board().session; }
Coordinator& HookContext::coordinator() const { return board().coordinator; }
int64_t HookContext::global_step() const { return session().global_step(); }

void HookContext::Log(std::string name, Summary::Value value) {
  ThrowIfFailed(HookMetrics::Of(*this).Claim(name));
  HookMetrics::Withdraw(*this, name);
  Summaries& logged = IsChiefOnly(*this) ? board().logged_alone : board().logged;
  logged.push_back({.name = std::move(name), .value = std::move(value)});
}

absl::StatusOr<Metrics> HookContext::ReadMetrics() const {
  MetricSums sums;
  if (const Step* step = session().last_step()) CONVOY_RETURN_IF_ERROR(sums.Add(*step));
  return sums.Reduce(job().communicator());
}

absl::StatusOr<double> HookContext::ReadMetric(const std::string& name) const {
  CONVOY_ASSIGN_OR_RETURN(const Metrics metrics, ReadMetrics());
  if (const auto found = metrics.find(name); found != metrics.end()) return found->second;
  std::string names;
  for (const auto& [known, mean] : metrics) {
    absl::StrAppend(&names, names.empty() ? "" : ", ", "'", known, "'");
  }
  return absl::NotFoundError(absl::StrCat("The last step has no metric '", name, "'. It has ",
                                          names.empty() ? "none" : names, "."));
}

absl::StatusOr<double> HookContext::Reduce(double value, ReduceOp op) const {
  const Step* step = session().last_step();
  const bool is_weighted = op == ReduceOp::kMean && step != nullptr;
  const ReduceOptions options{
      .op = op, .weight = is_weighted ? step->samples() : 1, .label = "a hook's value"};
  CONVOY_RETURN_IF_ERROR(job().communicator().AllReduce(value, options).Wait());
  return value;
}

void HookContext::RequestStop() { board().vote.Wish(Vote::kStop); }
void HookContext::RequestSave() { board().vote.Wish(Vote::kSave); }

SessionState HookContext::state() const {
  return {.save_agreed = board_.saves_now || board_.vote.agreed(Vote::kSave),
          .save_metric = board_.save_metric,
          .saves_blocked = board_.saves_blocked,
          .step_is_open = board_.step_is_open,
          .stop_agreed = board_.stop_agreed(),
          .closing = board_.closing};
}

void HookContext::StopTogether() {
  if (IsChiefOnly(*this)) {
    RequestStop();
  } else {
    board().stopped = true;
  }
}

void HookContext::SaveTogether(std::optional<double> metric) {
  if (IsChiefOnly(*this)) {
    RequestSave();
  } else if (!board().step_is_open) {
    board().saves_next = true;
  } else {
    board().saves_now = true;
    if (metric) board().save_metric = metric;
  }
}

void HookContext::BlockSaves() {
  board().saves_blocked = true;
  if (const auto saver = session().saver()) saver->checkpointer().DistrustSnapshots();
}

const RunArgs& BeforeRunContext::caller_args() const { return board().caller_args; }

bool BeforeRunContext::is_step() const {
  return IsStep(session().graph(), caller_args()).value_or(false);
}

void BeforeRunContext::Fetch(const AnyOp& op) {
  board().fetched_by[hook_].push_back(op);
  (IsChiefOnly(*this) ? board().lone_fetches : board().all_args.fetches).push_back(op);
}

void BeforeRunContext::Feed(convoy::Feed feed) {
  if (IsChiefOnly(*this) && is_step()) {
    ThrowIfFailed(absl::InvalidArgumentError(
        absl::StrCat("This hook runs on the chief alone, so feeding '", feed.op().name(),
                     "' would split the replicas. Give the hook to every rank.")));
  }
  board().all_args.feeds.push_back(std::move(feed));
}

std::optional<double> AfterLogContext::Scalar(absl::string_view name) const {
  for (const Summary& summary : summaries_) {
    const double* value = std::get_if<double>(&summary.value);
    if (value != nullptr && summary.name == name) return *value;
  }
  return std::nullopt;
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
