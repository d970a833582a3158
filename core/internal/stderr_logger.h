// The default Logger, which writes to standard error, and the terminal codes that it uses.

#pragma once

#include <memory>

#include "convoy/core/logger.h"

namespace convoy {

// A live line, which is a progress line that is redrawn in place, is written between these two
// escape sequences.
inline constexpr const char* kEraseLine = "\x1b[2K";
inline constexpr const char* kCursorUp = "\x1b[A";

// If `convoy run` has a terminal, it passes the terminal's width to the chief in this variable.
inline constexpr const char* kColumnsVariable = "CONVOY_TERMINAL_COLUMNS";

// Returns a logger that writes timestamped lines to standard error. On ranks other than 0, each
// line also shows the rank. Control characters in a message are escaped.
std::shared_ptr<Logger> MakeStderrLogger(int rank);

}  // namespace convoy
