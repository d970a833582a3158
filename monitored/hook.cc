#include "convoy/monitored/hook.h"

#include <cxxabi.h>

#include <cstdlib>
#include <typeinfo>

#include "absl/strings/str_cat.h"
#include "collectives/engine.h"
#include "convoy/monitored/monitored_session.h"
#include "core/macros.h"
#include "monitored/hook_metrics.h"
#include "monitored/metric_sums.h"
#include "monitored/vote.h"
#include "session_manager/run_plan.h"

namespace convoy {
namespace {

bool IsChiefOnly(const HookContext& context) {
  return EngineOf(context.job().communicator()).refuses();
}

}  // namespace

Job& HookContext::job() const { return session().job(); }
Session& HookContext::session() const { return owner_.raw(); }
Coordinator& HookContext::coordinator() const { return owner_.coordinator_; }
int64_t HookContext::global_step() const { return owner_.global_step(); }

void HookContext::Log(std::string name, Summary::Value value) {
  ThrowIfFailed(HookMetrics::Of(*this).Claim(name));
  Summaries& logged = IsChiefOnly(*this) ? owner_.logged_alone_ : owner_.logged_;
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

void HookContext::RequestStop() { owner_.vote_->Wish(Vote::kStop); }
void HookContext::RequestSave() { owner_.vote_->Wish(Vote::kSave); }
bool HookContext::stop_agreed() const { return owner_.stop_agreed(); }
bool HookContext::closing() const { return owner_.ended_; }
bool HookContext::step_is_open() const { return owner_.step_is_open_; }

bool HookContext::save_agreed() const {
  return owner_.saves_now_ || owner_.vote_->agreed(Vote::kSave);
}

void HookContext::StopTogether() {
  if (IsChiefOnly(*this)) {
    RequestStop();
  } else {
    owner_.stopped_ = true;
  }
}

void HookContext::SaveTogether(std::optional<double> metric) {
  if (IsChiefOnly(*this)) {
    RequestSave();
  } else if (!step_is_open()) {
    owner_.saves_next_ = true;
  } else {
    owner_.saves_now_ = true;
    if (metric) owner_.save_metric_ = metric;
  }
}

std::optional<double> HookContext::save_metric() const { return owner_.save_metric_; }
void HookContext::BlockSaves() { owner_.saves_blocked_ = true; }
bool HookContext::saves_blocked() const { return owner_.saves_blocked_; }

const RunArgs& BeforeRunContext::caller_args() const { return owner_.caller_args_; }

bool BeforeRunContext::is_step() const {
  return IsStep(session().graph(), caller_args()).value_or(false);
}

void BeforeRunContext::Fetch(const AnyOp& op) {
  owner_.fetched_by_[hook_].push_back(op);
  (IsChiefOnly(*this) ? owner_.lone_fetches_ : owner_.all_args_.fetches).push_back(op);
}

void BeforeRunContext::Feed(convoy::Feed feed) {
  if (IsChiefOnly(*this) && is_step()) {
    ThrowIfFailed(absl::InvalidArgumentError(
        absl::StrCat("This hook runs on the chief alone, so feeding '", feed.op().name(),
                     "' would split the replicas. Give the hook to every rank.")));
  }
  owner_.all_args_.feeds.push_back(std::move(feed));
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
