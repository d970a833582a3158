// NCCL, with none of its headers in sight, so that a build without it lacks only two files.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "collectives/collective.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/gpu.h"

namespace convoy {

// One of NCCL's collectives, with its own meaning of `count`.
struct NcclCall {
  enum class Kind : uint8_t { kAllReduce, kReduce, kReduceScatter, kAllGather, kBroadcast };

  Kind kind = Kind::kAllReduce;
  const std::byte* send = nullptr;
  std::byte* receive = nullptr;
  size_t count = 0;
  int root = 0;
};

// What the calls of one group share.
struct NcclReduction {
  DType dtype = DType::kU8;
  ReduceOp op = ReduceOp::kSum;
  std::optional<double> factor;  // For a sum of floats: what this rank's are multiplied by first.
};

// A non-blocking communicator. After each call but Abort, nothing else may be asked of it until
// IsReady; only then is the work on the stream. Any error is the end of it. Thread-safe.
class NcclCommunicator {
 public:
  virtual ~NcclCommunicator() = default;  // Aborts it, unless it has ended.

  // Also gives the errors that arise later, in the network.
  virtual absl::StatusOr<bool> IsReady() = 0;

  // Each makes one grouped launch.
  virtual absl::Status Launch(std::span<const NcclCall> calls, const NcclReduction& reduction,
                              GpuStream stream) = 0;
  virtual absl::Status Launch(const Communicator::NcclCalls& calls, GpuStream stream) = 0;

  // The clean end, on all ranks, when the stream is idle: Finalize, then Destroy.
  virtual absl::Status Finalize() = 0;
  virtual absl::Status Destroy() = 0;
  // Makes its kernels exit, leaving garbage in their outputs. It blocks, and may hang.
  virtual void Abort() = 0;
};

// Every rank calls it, on its current device, with the same id from MakeNcclId.
absl::StatusOr<std::unique_ptr<NcclCommunicator>> StartNccl(const std::string& id, int rank,
                                                            int size);

}  // namespace convoy
