// Turning exceptions into statuses, saying where an error arose, and moving it elsewhere.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>

#include "absl/strings/string_view.h"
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

struct Location {
  int rank = 0;
  std::string host;
  std::optional<int64_t> step;
  std::string place;  // Such as "op 'loss'"; may be empty.
};

// Puts "rank 1 on host2, step 7, op 'loss': " before the message. An error is located once, where
// it arises: one that has a location, an OK status and an end of input come back unchanged.
absl::Status Locate(const absl::Status& status, const Location& location);
bool IsLocated(const absl::Status& status);

// The rank, host and step that Locate has put before the message, if it has.
std::optional<Location> LocationOf(const absl::Status& status);

// Keeps Locate from adding a location: for an error that is the whole job's, not one rank's.
absl::Status MarkLocated(absl::Status status);

// The same code and marks, with `prefix` before the message. OK stays OK.
absl::Status Prefix(absl::string_view prefix, const absl::Status& status);

// A status as plain bytes. This is how one crosses to another rank or thread.
std::string EncodeStatus(const absl::Status& status);
absl::Status DecodeStatus(absl::string_view bytes);

// Whether a new session may succeed where this error ended the old one.
bool IsRetryable(const absl::Status& status);

}  // namespace convoy
