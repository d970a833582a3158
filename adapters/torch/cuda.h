// The calls that the adapter needs from libtorch's CUDA build. cuda.cc implements them, and
// no_cuda.cc replaces it with a CPU build of libtorch, where no tensor is on a GPU.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <span>
#include <string>

#include "convoy/core/tensor.h"

namespace convoy {

// Returns the GPU of `device` and the calling thread's current stream on it, or nullopt for the
// CPU.
std::optional<OnGpu> PlaceOf(c10::Device device);

// Returns the compute capability of a GPU, such as "9.0", or "" for the CPU.
std::string ComputeCapabilityOf(c10::Device device);

// For each stream in `others`, makes the current stream of the same device wait for the work that
// has been queued on that stream so far.
void JoinStreams(std::span<const OnGpu> others);

// Sets whether libtorch may move the calling thread's backward passes on a GPU to a thread of its
// own. Returns the previous setting.
bool AllowBackwardThreads(bool allow);

}  // namespace convoy
