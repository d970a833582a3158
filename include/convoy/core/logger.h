// The interface through which convoy and your program write log messages.
#pragma once

#include "absl/strings/string_view.h"

namespace convoy {

// Receives one rank's log messages. Job::log() returns the job's logger, and JobOptions::logger
// replaces it. Implementations must be thread-safe.
class Logger {
 public:
  enum class Level { kInfo, kWarning, kError };

  virtual ~Logger() = default;

  // Writes one message. Info, Warning and Error are shorthands for it.
  virtual void Write(Level level, absl::string_view message) = 0;

  // Shows a status line below the messages, in place of the previous one. An empty line removes it.
  // Returns false, and shows nothing, if the log does not go to a terminal.
  virtual bool ShowLiveLine(absl::string_view /*line*/) { return false; }

  void Info(absl::string_view message) { Write(Level::kInfo, message); }
  void Warning(absl::string_view message) { Write(Level::kWarning, message); }
  void Error(absl::string_view message) { Write(Level::kError, message); }
};

}  // namespace convoy
