// How convoy reports errors: as absl::Status, with special values for the end of the input and for
// preemption.
#pragma once

#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace convoy {

// The status that stops training cleanly because the input has run out. Return it from an op, or
// let `.value()` throw it.
absl::Status EndOfInput();
// Whether `status` came from EndOfInput(). Its code is OutOfRange, but no other OutOfRange status
// counts, and neither does a std::out_of_range exception.
bool IsEndOfInput(const absl::Status& status);

// The status that says that a signal or a time limit has stopped training. A session's Close
// returns it after the final save, as does Saver::Save in a loop without a session. Return it from
// the program, and run the program again to resume. If the session had nowhere to save, Job::Finish
// treats it as a failure.
absl::Status Preempted();
// Whether `status` came from Preempted().
bool IsPreempted(const absl::Status& status);

// Throws absl::BadStatusOrAccess unless `status` is OK, as `.value()` does for a StatusOr. Sessions
// and Main catch the exception and turn it back into the status.
void ThrowIfFailed(const absl::Status& status);

// The exit code for a program that ends with `status`. It is 0 for OK, 75 for a preemption, 2 for
// wrong usage or bad input (InvalidArgument, NotFound, FailedPrecondition, PermissionDenied or
// DataLoss), and 1 for any other error.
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
