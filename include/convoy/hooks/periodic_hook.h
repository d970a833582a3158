// Turns a function into a hook that runs periodically.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/monitored/trigger.h"

namespace convoy {
namespace detail {

std::shared_ptr<Hook> MakePeriodicHook(std::string name, Every every, std::vector<AnyOp> fetches,
                                       std::function<absl::Status(AfterRunContext&)> function);

}  // namespace detail

// Returns a hook that calls `function(AfterRunContext&)` after each step that is due. Those steps
// also compute `fetches`, whose values are in AfterRunContext::values(). The function returns a
// Status or nothing, and may throw. If every rank has the hook, it may use collectives. `name`
// identifies the hook in errors and traces.
template <typename Function>
std::shared_ptr<Hook> PeriodicHook(std::string name, Every every, Function function,
                                   std::vector<AnyOp> fetches = {}) {
  auto with_status = [function = std::move(function)](AfterRunContext& run) mutable {
    return detail::CallForStatus(function, run);
  };
  return detail::MakePeriodicHook(std::move(name), every, std::move(fetches),
                                  std::move(with_status));
}

}  // namespace convoy
