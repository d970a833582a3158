#pragma once

#include <memory>

#include "convoy/core/logger.h"

namespace convoy {

// A live line lies between these.
inline constexpr const char* kEraseLine = "\x1b[2K";
inline constexpr const char* kCursorUp = "\x1b[A";

// `convoy run` gives the chief the width of its terminal here, if it has one.
inline constexpr const char* kColumnsVariable = "CONVOY_TERMINAL_COLUMNS";

// Writes timed lines to standard error. Those of a rank other than 0 carry its number. Control
// characters in a message are shown as escapes.
std::shared_ptr<Logger> MakeStderrLogger(int rank);

}  // namespace convoy
