// The interface to a rank's GPU. It includes no CUDA header, so that a build without CUDA has only
// to leave out core/cuda/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"

namespace convoy {

enum class FloatType : uint8_t;
struct BlendPiece;
struct Conclusion;
struct ExactSum;
struct FlatMove;
struct FlatPiece;
struct GradientVerdict;
struct MeasuredPiece;
struct UndonePiece;
struct UpdateStep;

using GpuStream = CUstream_st*;

// A CUDA event, which marks a point in the work that is queued on a stream.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;

  // Makes all work that is queued on `stream` from now on wait for this event.
  virtual absl::Status Precede(GpuStream stream) = 0;
  virtual absl::StatusOr<bool> HasPassed() = 0;
  // Makes this event mark the present end of `stream` instead. No other thread may be using it.
  virtual absl::Status RecordAgain(GpuStream stream) = 0;
};

// Pieces of GPU memory with one dtype, which are treated as a single concatenated array.
using GpuPieces = std::span<const std::span<std::byte>>;

// Allocates memory on one GPU, and queues copies and kernels on it. Only allocation may wait for
// the GPU. An error that leaves the GPU unusable for this process says so, and is not retryable.
// Thread-safe: each call makes this GPU the calling thread's current device.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual int device() const = 0;
  virtual absl::Status MakeCurrent() = 0;

  // Creates a stream that has the highest priority and does not synchronize with the default
  // stream.
  virtual absl::StatusOr<std::shared_ptr<CUstream_st>> MakeStream() = 0;
  virtual absl::StatusOr<std::shared_ptr<GpuEvent>> Record(GpuStream stream) = 0;

  virtual absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t size) = 0;
  // Allocates pinned host memory, which kernels can write to and copies can use without blocking.
  virtual absl::StatusOr<std::shared_ptr<std::byte>> AllocatePinned(size_t size) = 0;

  // Queues a copy. The source and the destination may each be host memory or GPU memory.
  virtual absl::Status Copy(std::span<const std::byte> from, std::byte* to, GpuStream stream) = 0;
  virtual absl::Status Zero(std::span<std::byte> bytes, GpuStream stream) = 0;

  // Each of the following methods launches one kernel for up to 64 pieces, or more.
  //
  // Moves `pieces` into a flat buffer, or out of it.
  virtual absl::Status Move(const FlatMove& move, std::span<const FlatPiece> pieces,
                            GpuStream stream) = 0;
  // Sets the pinned byte `flag` to 1 if `pieces` hold a NaN or an infinity, and otherwise leaves it
  // unchanged.
  virtual absl::Status FlagNonFinite(GpuPieces pieces, DType dtype, std::byte* flag,
                                     GpuStream stream) = 0;

  // Adds element i of `floats` to `sums[i % sums.size()]`, in a deterministic order. The number of
  // sums must be below 256, or a multiple of 256.
  virtual absl::Status AddUp(std::span<std::byte> floats, DType dtype, std::span<double> sums,
                             GpuStream stream) = 0;
  // Adds the squares of all pieces to `sums` in the same way. It also sets the flag of each piece
  // that is not finite to 1.
  virtual absl::Status AddUpSquares(std::span<const MeasuredPiece> pieces, std::span<double> sums,
                                    double* flags, GpuStream stream) = 0;
  // Does the same for a sum that does not depend on how the tensors are cut into pieces.
  virtual absl::Status AddUpSquares(std::span<const MeasuredPiece> pieces, ExactSum* sum,
                                    double* flags, GpuStream stream) = 0;
  // No piece may depend on the result of another.
  virtual absl::Status Blend(FloatType type, std::span<const BlendPiece> pieces,
                             GpuStream stream) = 0;
  virtual absl::Status Conclude(const Conclusion& conclusion, GpuStream stream) = 0;
  virtual absl::Status Update(const UpdateStep& step, GpuStream stream) = 0;
  virtual absl::Status UndoIfSkipped(std::span<const UndonePiece> pieces,
                                     const GradientVerdict* verdict, GpuStream stream) = 0;
};

// Returns the number of GPUs that this process sees, which is at least one, or an error that says
// why it can use none. The message is written to end a sentence, such as "there is no NVIDIA
// driver". The code is NotFound if nothing suggests that the host has a GPU.
absl::StatusOr<int> CountGpus();

// Returns the GPU's PCI bus id, which identifies it on its host whatever CUDA_VISIBLE_DEVICES says.
absl::StatusOr<std::string> GpuBusId(int device);

absl::StatusOr<std::shared_ptr<Gpu>> OpenGpu(int device);

}  // namespace convoy
