// Lets a command clean up its unfinished files when the user presses Ctrl-C.
#pragma once

#include <csignal>
#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "core/internal/file_system.h"

namespace convoy {

// Blocks the signals that would end the process, until it is destroyed. Create it before the
// pending files, so that they are removed before a signal takes effect. An interrupt thus leaves
// nothing behind on any file system. Use it only in a single-threaded process.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  // Fails if one of the signals has arrived.
  absl::Status Check() const;

  // Appends to `file`, and gives up soon after one of the signals has arrived.
  absl::Status Append(PendingFile& file, std::span<const std::byte> bytes) const;

 private:
  sigset_t held_{};
};

}  // namespace convoy
