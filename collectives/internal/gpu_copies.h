// Copies state between a rank's host memory and its GPU. Only the thread that runs the session may
// call these functions.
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

// Returns the job's GPU transport, or an error if `place` is not on this rank's GPU.
absl::StatusOr<std::shared_ptr<GpuTransport>> TransportFor(const Communicator& ranks,
                                                           const OnGpu& place);

// CopyToHost and CopyFromHost take a tensor on either the host or the GPU, and return when the copy
// is complete. They involve no other rank.
absl::Status CopyToHost(const Communicator& ranks, const ConstTensorView& tensor, std::byte* out);
absl::Status CopyFromHost(const Communicator& ranks, const std::byte* bytes, const TensorView& out);

// Broadcasts a large amount of host memory from `root`. Every rank must call it. If the job has
// GPUs, the bytes travel over NCCL, which uses the cluster's fastest links.
absl::Status BroadcastInBulk(Communicator& ranks, const Segments& bytes, int root);

// An arena of pinned host memory for the copies of one save. Pinning is slow, so the memory is kept
// for the next save.
class PinnedBuffer {
 public:
  // Makes all the memory available to Take again, and frees the blocks that the last save did not
  // use.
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
