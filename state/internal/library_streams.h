// Orders saves and restores with all the streams of a tensor library.
//
// A view of a library's tensor names the stream that is current when the view is made. An op may
// have written the tensor on any other, inside a stream guard, and may do so again in the next
// step. So the library lists all its streams, and a copy is ordered with every one.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/collectives/communicator.h"
#include "core/internal/gpu.h"

namespace convoy {

// Lists the library's streams on a GPU, beginning with the calling thread's current one.
using LibraryStreams = std::vector<GpuStream> (*)(int device);

// Call it before any job starts. The libtorch adapter calls it before main.
void SetLibraryStreams(LibraryStreams list);

// Makes the host wait for the work that has been queued on the library's streams.
absl::Status AwaitLibraryStreams(const Communicator& ranks);

// Places the copies of a save after all that the library has queued so far, and before all that it
// queues later. Only streams wait, and never the host.
class StreamBracket {
 public:
  // Makes the current stream wait for the library's others. Call it before any State::Save, which
  // may run ops there. `gpu` is null for a job without GPUs.
  absl::Status Open(Gpu* gpu);
  // Call it before queuing work on `stream`.
  absl::Status Admit(GpuStream stream);
  // Makes the library's streams wait for what has been queued on the admitted ones.
  absl::Status Close();

  const std::vector<GpuStream>& admitted() const { return admitted_; }

 private:
  absl::Status GatherInCurrent(const std::vector<GpuStream>& streams) const;

  Gpu* gpu_ = nullptr;
  std::vector<GpuStream> library_;
  std::shared_ptr<GpuEvent> opened_;
  std::vector<GpuStream> admitted_;
};

}  // namespace convoy
