#pragma once

#include "absl/strings/string_view.h"

namespace convoy {

// Where one rank's messages go. Thread-safe.
class Logger {
 public:
  enum class Level { kInfo, kWarning, kError };

  virtual ~Logger() = default;

  virtual void Write(Level level, absl::string_view message) = 0;

  // Shows `line` below the messages, in place of the previous one; an empty line removes it.
  // Returns false, and shows nothing, unless a person is watching on a terminal.
  virtual bool ShowLiveLine(absl::string_view /*line*/) { return false; }

  void Info(absl::string_view message) { Write(Level::kInfo, message); }
  void Warning(absl::string_view message) { Write(Level::kWarning, message); }
  void Error(absl::string_view message) { Write(Level::kError, message); }
};

}  // namespace convoy
