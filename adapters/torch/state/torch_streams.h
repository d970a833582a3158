// Lists the CUDA streams on which libtorch's ops may run, for state/internal/library_streams.h.
#pragma once

#include <vector>

#include "core/internal/gpu.h"

namespace convoy {

// Returns the calling thread's current stream on the GPU `device`, followed by the default stream
// and all streams of libtorch's pools. Returns none if libtorch cannot use CUDA.
std::vector<GpuStream> TorchStreams(int device);

}  // namespace convoy
