// Tells whether a GPU is computing, or is stalled until a collective ends.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/internal/activity.h"
#include "core/internal/gpu.h"
#include "core/internal/mutex.h"

namespace convoy {

// A running collective costs no time as long as the program's stream has other work, such as the
// rest of a backward pass. It costs time from the moment that the stream gets to where it waits for
// the result. StallWatch marks those places with events, which it reuses, so that a steady step
// allocates nothing here. Thread-safe, but only one thread may call Sample.
class StallWatch {
 public:
  // `gpu` must outlive this object.
  explicit StallWatch(Gpu& gpu) : gpu_(gpu) {}

  // Notes that a stream of the program has work until `end` passes.
  void NoteWork(std::shared_ptr<GpuEvent> end);
  // Makes `stream`, which is one of the program's, wait for `done`, the end of a collective.
  absl::Status MakeWait(GpuStream stream, std::shared_ptr<GpuEvent> done);

  // Returns kCommunication if a stream is stalled, kGpuCompute if it has yet to finish work that
  // this object knows of, and otherwise std::nullopt. It never waits for the GPU.
  absl::StatusOr<std::optional<Phase>> Sample();

 private:
  struct Wait {
    std::shared_ptr<GpuEvent> begin;  // It passes when the stream gets to the wait.
    std::shared_ptr<GpuEvent> end;
  };

  std::shared_ptr<GpuEvent> TakeSpareEvent();
  std::optional<Wait> WaitAt(size_t index);
  // Forgets the waits that are over, and returns the first of the others.
  absl::StatusOr<std::optional<Wait>> FirstOpenWait();

  Gpu& gpu_;
  Mutex mutex_;                                      // It is never held during a call into CUDA.
  std::vector<Wait> waits_ ABSL_GUARDED_BY(mutex_);  // In the order in which they were queued.
  std::vector<std::shared_ptr<GpuEvent>> spare_events_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<GpuEvent> end_of_work_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy
