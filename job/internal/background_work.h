// Work that uses a job's background communicator, as the next such work sees it. state/ implements
// it.
#pragma once

#include "absl/status/status.h"

namespace convoy {

// Only the training thread may call its methods.
class BackgroundWork {
 public:
  virtual ~BackgroundWork() = default;

  virtual bool is_done() const = 0;
  // Waits for the work to end, and returns its outcome. It may be called more than once.
  virtual absl::Status Wait() = 0;
};

}  // namespace convoy
