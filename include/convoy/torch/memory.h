// Says how much of a GPU's memory libtorch has used.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <optional>

namespace convoy {

// Returns the most bytes that this process's tensors have occupied on `device` at any one time. It
// returns std::nullopt for the CPU, and with a libtorch before 2.10. Any thread of any rank may
// call it.
std::optional<int64_t> PeakGpuBytes(c10::Device device);

}  // namespace convoy
