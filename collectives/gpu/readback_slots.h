// The pinned memory that Readback copies into. It is implemented in readback.cc.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/internal/gpu.h"

namespace convoy {

// Pinning memory may wait for the GPU, so the slots are made in advance and reused. Only the thread
// that runs the session may use this.
class ReadbackSlots {
 public:
  struct Slot {
    std::shared_ptr<std::byte> bytes;
    std::shared_ptr<GpuEvent> written;  // Marks the end of the last copy into the slot, if any.
  };

  absl::Status Grow(Gpu& gpu);
  // Returns a slot that nobody holds, and that no queued copy will write to.
  absl::StatusOr<std::shared_ptr<Slot>> Take(Gpu& gpu);

 private:
  std::vector<std::shared_ptr<Slot>> slots_;
  size_t next_ = 0;
};

}  // namespace convoy
