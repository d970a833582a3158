// A hook made of a function and a trigger.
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

// Calls `function(AfterRunContext&)` after each step that is due, which also computes `fetches`.
// The function returns a Status or nothing, and may throw. `name` is for errors and traces. Given
// to every rank, it may use collectives.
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
