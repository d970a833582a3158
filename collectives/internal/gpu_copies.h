// Moving state between a rank's host and its GPU. For the thread that runs the session.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "collectives/internal/segments.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

class Gpu;
class GpuTransport;

// The job's, if `place` is its GPU.
absl::StatusOr<std::shared_ptr<GpuTransport>> TransportFor(const Communicator& ranks,
                                                           const OnGpu& place);

// These take a tensor that lies anywhere, and return when the copy is complete.
absl::Status CopyToHost(const Communicator& ranks, const ConstTensorView& tensor, std::byte* out);
absl::Status CopyFromHost(const Communicator& ranks, const std::byte* bytes, const TensorView& out);

// Every rank calls it. Where the job has GPUs, host memory too goes over NCCL, which has the
// fastest of a cluster's links.
absl::Status BroadcastInBulk(Communicator& ranks, const Segments& bytes, int root);

// Pinned memory for the copies of one save. Pinning is slow, so it is kept for the next.
class PinnedBuffer {
 public:
  // Makes all of it free again.
  void Rewind();
  absl::StatusOr<std::byte*> Take(Gpu& gpu, size_t size);

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t size = 0;
    size_t used = 0;
  };

  std::vector<Block> blocks_;
};

}  // namespace convoy
