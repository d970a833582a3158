// A rank's GPU, with no CUDA header in sight, so that a build without CUDA lacks only core/cuda/.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"

namespace convoy {

struct UpdateStep;

using GpuStream = CUstream_st*;

// A point in a stream's work.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;

  // What `stream` is given from now on runs after this point.
  virtual absl::Status Precede(GpuStream stream) = 0;
  virtual absl::StatusOr<bool> HasPassed() = 0;
};

// Pieces of GPU memory of one dtype, taken as if they lay back to back.
using GpuPieces = std::span<const std::span<std::byte>>;

// No method waits for the GPU, except to allocate. An error that only a new process cures says so,
// and is not retryable. Thread-safe: each call makes the GPU its thread's current device.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual int device() const = 0;
  virtual absl::Status MakeCurrent() = 0;

  // Of the highest priority, and independent of the default stream.
  virtual absl::StatusOr<std::shared_ptr<CUstream_st>> MakeStream() = 0;
  virtual absl::StatusOr<std::shared_ptr<GpuEvent>> Record(GpuStream stream) = 0;

  virtual absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t size) = 0;
  // Host memory that kernels can write to, and that copies use without blocking.
  virtual absl::StatusOr<std::shared_ptr<std::byte>> AllocatePinned(size_t size) = 0;

  // Either side may be the host's.
  virtual absl::Status Copy(std::span<const std::byte> from, std::byte* to, GpuStream stream) = 0;
  virtual absl::Status Zero(std::span<std::byte> bytes, GpuStream stream) = 0;

  // Writes `scale` times the 32-bit `floats` to `narrow` as `dtype`; for a scale of 0, zeros.
  virtual absl::Status Narrow(GpuPieces floats, float scale, DType dtype, std::byte* narrow,
                              GpuStream stream) = 0;
  virtual absl::Status Widen(std::byte* narrow, DType dtype, GpuPieces floats,
                             GpuStream stream) = 0;
  // Sets the pinned byte `flag` to 1 if there is a NaN or an infinity, and else leaves it alone.
  virtual absl::Status FlagNonFinite(GpuPieces pieces, DType dtype, std::byte* flag,
                                     GpuStream stream) = 0;

  // Adds every n-th of the `floats`, or its square, to each of the n `sums`, in a fixed order. n is
  // below 256, or a multiple of it.
  virtual absl::Status AddUp(std::span<std::byte> floats, DType dtype, bool squares,
                             std::span<double> sums, GpuStream stream) = 0;
  virtual absl::Status Update(const UpdateStep& step, GpuStream stream) = 0;
};

// How many GPUs this process sees, at least one, or else why it can use none. The reason reads as
// the end of a sentence, such as "there is no NVIDIA driver". It is NotFound if nothing suggests
// that there is one.
absl::StatusOr<int> CountGpus();

// What tells a GPU from the others of its host, whatever CUDA_VISIBLE_DEVICES says.
absl::StatusOr<std::string> GpuBusId(int device);

absl::StatusOr<std::shared_ptr<Gpu>> OpenGpu(int device);

}  // namespace convoy
