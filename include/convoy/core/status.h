// How convoy reports errors: as absl::Status, with one code for a clean end of input.
#pragma once

#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace convoy {

// The one failure that stops training cleanly. Return it from an op, or let `.value()` throw it.
// Its code is OutOfRange, but no other OutOfRange status, and no std::out_of_range, counts as one.
absl::Status EndOfInput();
bool IsEndOfInput(const absl::Status& status);

// What a session's Close, or Saver::Save in a loop without a session, returns when a signal or a
// time limit has stopped training, after the final save. Return it from the program, and run the
// program again. If the session had nowhere to save, Job::Finish turns it into a failure.
absl::Status Preempted();
bool IsPreempted(const absl::Status& status);

// Does for a Status what `.value()` does for a StatusOr. Sessions and Main catch what it throws.
void ThrowIfFailed(const absl::Status& status);

// The exit code for a program that ends with `status`: 0 if it is OK; 2 for wrong usage or bad
// input (InvalidArgument, NotFound, FailedPrecondition, PermissionDenied, DataLoss); 75 if it was
// preempted; else 1.
int ExitCode(const absl::Status& status);

namespace detail {

// Calls a function that returns a Status or nothing.
template <typename Function, typename Argument>
absl::Status CallForStatus(Function& function, Argument& argument) {
  if constexpr (std::is_void_v<decltype(function(argument))>) {
    function(argument);
    return absl::OkStatus();
  } else {
    return function(argument);
  }
}

}  // namespace detail

}  // namespace convoy
