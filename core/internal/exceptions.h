// Turns the exceptions that user code throws into statuses.
#pragma once

#include <type_traits>

#include "convoy/core/status.h"

namespace convoy {

// Converts the exception that is being handled, so it must be called inside a catch block. A status
// that `StatusOr::value()` has thrown is returned unchanged.
absl::Status CurrentExceptionAsStatus();

// Calls `function`, which returns void, a Status or a StatusOr. Returns its result, or an error if
// it throws.
template <typename Function>
auto CatchExceptions(const Function& function) {
  using Returned = std::invoke_result_t<Function>;
  using Result = std::conditional_t<std::is_void_v<Returned>, absl::Status, Returned>;
  try {
    if constexpr (std::is_void_v<Returned>) {
      function();
      return Result();
    } else {
      return function();
    }
  } catch (...) {
    return Result(CurrentExceptionAsStatus());
  }
}

}  // namespace convoy
