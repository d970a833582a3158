// Turns a fault in mapped memory into a result. Reading a page of a mapped file raises SIGBUS if
// the file has shrunk or its disk fails, which would end the process without naming the file.
#pragma once

#include "absl/functional/function_ref.h"

namespace convoy {

// Installs the process's handler for SIGBUS, unless an earlier call has. The handler passes on any
// signal that does not come from within SurviveBusError.
void InstallBusErrorHandler();

// Calls `read`, and returns false if SIGBUS has ended it. No destructor runs in that case, so
// `read` must own nothing.
bool SurviveBusError(absl::FunctionRef<void()> read);

}  // namespace convoy
