// The parts of the progress line that describe the speed and the GPUs. Each begins with the two
// spaces that part it from what comes before, and is empty if there is nothing to say.
#pragma once

#include <span>
#include <string>

#include "hooks/performance_meter.h"

namespace convoy {

// For example "  52.4k samples/s".
std::string DescribeSampleRate(double samples_per_second);
// For example "  input 2% compute 85% communication 13%". Shares that round to 0 are left out.
std::string DescribeShares(const Effort& effort);
// For example "  GPUs 93-99% 61.2/79.6 GiB 71 C": the range of use, the memory of the GPU that has
// the least left, and the highest temperature.
std::string DescribeGpus(std::span<const GpuReading> gpus);
// For example "  rank 3 throttled by heat (and 2 more)".
std::string DescribeThrottling(std::span<const GpuReading> gpus);

}  // namespace convoy
