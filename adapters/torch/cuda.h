// What the adapter needs of libtorch's CUDA build. With a CPU build no tensor is on a GPU.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <span>

#include "convoy/core/tensor.h"

namespace convoy {

// With the calling thread's current stream. Nothing for the CPU.
std::optional<OnGpu> PlaceOf(c10::Device device);

// Makes the current stream of their device wait for what these have been given so far.
void JoinStreams(std::span<const OnGpu> others);

// Whether libtorch may run a GPU's backward pass on a thread of its own, for the calling thread.
// Returns what it was.
bool AllowBackwardThreads(bool allow);

}  // namespace convoy
