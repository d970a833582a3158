// Brings a few bytes from the GPU to the host without making the host wait when it asks for them.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>

#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

// Holds the value that some memory has at one point of its stream. Host memory is simply copied.
// Copies of this object are cheap. Only the thread that runs the session may use it.
class Readback {
 public:
  static constexpr size_t kMostBytes = 64;

  // Queues a copy of at most kMostBytes into pinned memory.
  static absl::StatusOr<Readback> Start(const Communicator& ranks, const Memory& memory);

  // Whether the value comes from a GPU, so that Await may have to wait.
  bool is_late() const { return in_flight_ != nullptr; }

  // Waits until the GPU has made the copy, and for nothing that was queued after it. The job's
  // failure interrupts the wait.
  template <typename T>
    requires(sizeof(T) <= kMostBytes)
  absl::StatusOr<T> Await() const {
    const absl::StatusOr<const std::byte*> bytes = AwaitBytes();
    if (!bytes.ok()) return bytes.status();
    T value;
    std::memcpy(&value, *bytes, sizeof(T));
    return value;
  }

 private:
  struct InFlight;

  absl::StatusOr<const std::byte*> AwaitBytes() const;

  std::array<std::byte, kMostBytes> on_host_{};
  std::shared_ptr<InFlight> in_flight_;
};

}  // namespace convoy
