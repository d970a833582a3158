// Turns the exceptions that user code throws into statuses.
#pragma once

#include <type_traits>

#include "convoy/core/status.h"

namespace convoy {

// Call inside a catch block. A status thrown by `StatusOr::value()` comes back as it was.
absl::Status CurrentExceptionAsStatus();

// Calls user code that returns nothing, a Status or a StatusOr, and that may throw.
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
