#include "session_manager/internal/run_plan.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

absl::Status Invalid(const AnyOp& op, absl::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat("Op '", op.name(), "' ", problem));
}

absl::Status CheckHandle(const Graph& graph, const AnyOp& op, absl::string_view use) {
  if (!op) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot ", use, " a null op. Use a handle that the scaffold returned."));
  }
  return Contains(graph, op) ? absl::OkStatus() : Invalid(op, "is not in this session's graph.");
}

}  // namespace

bool Contains(const Graph& graph, const AnyOp& op) {
  return op && op.node().index < graph.size() && graph[op.node().index] == op;
}

absl::StatusOr<RunPlan> PlanRun(const Graph& graph, const detail::Request& request) {
  enum class Need : uint8_t { kNone, kFed, kLone, kForHooks, kComputed };
  PerOp<Need> needs(graph.size(), Need::kNone);
  for (const Feed& feed : request.feeds) {
    CONVOY_RETURN_IF_ERROR(CheckHandle(graph, feed.op(), "feed"));
    if (std::exchange(needs[feed.op().node().index], Need::kFed) == Need::kFed) {
      return Invalid(feed.op(), "is fed twice. Only one hook, or the caller, may feed it.");
    }
  }
  const std::array<std::pair<Need, std::span<const AnyOp>>, 3> fetches = {
      {{Need::kLone, request.lone_fetches},
       {Need::kForHooks, request.fetches.last(request.hooks_fetches)},
       {Need::kComputed, request.fetches.first(request.fetches.size() - request.hooks_fetches)}}};
  for (const auto& [need, ops] : fetches) {
    for (const AnyOp& fetch : ops) {
      CONVOY_RETURN_IF_ERROR(CheckHandle(graph, fetch, "fetch"));
      if (std::exchange(needs[fetch.node().index], need) == Need::kFed) {
        return Invalid(fetch, "is both fed and fetched. Do one or the other.");
      }
    }
  }

  RunPlan plan;
  const AnyOp* needs_step = nullptr;
  for (size_t index = graph.size(); index-- > 0;) {
    if (needs[index] < Need::kLone) continue;
    const detail::Node& node = graph[index].node();
    if (needs[index] == Need::kLone) {
      if (node.trains) {
        return Invalid(graph[index],
                       "trains, but only one rank fetches it, as a hook on the chief alone does. "
                       "Fetch it only in runs that have it on every rank.");
      }
      plan.lone.push_back(index);
    }
    if (node.trains) needs[index] = Need::kComputed;
    if (needs[index] != Need::kComputed) plan.for_hooks.push_back(index);
    plan.order.push_back(index);
    plan.is_step |= node.trains;
    if (node.needs_step) needs_step = &graph[index];
    for (const size_t input : node.inputs) {
      if (needs[input] != Need::kFed) needs[input] = std::max(needs[input], needs[index]);
    }
  }
  if (needs_step != nullptr && !plan.is_step) {
    return Invalid(*needs_step, "takes a Step, so it runs only together with a training op.");
  }
  std::ranges::reverse(plan.order);
  return plan;
}

absl::StatusOr<bool> IsStep(const Graph& graph, const RunArgs& args) {
  CONVOY_ASSIGN_OR_RETURN(const RunPlan plan, PlanRun(graph, detail::Request::Of(args)));
  return plan.is_step;
}

}  // namespace convoy
