#include "program/internal/peak_memory.h"

#include <fstream>
#include <string>

namespace convoy::program {
namespace {

// getrusage would not do, since its peak includes that of the process which started this one.
int64_t PeakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

}  // namespace

absl::StatusOr<int64_t> PeakBytes(Job& job, std::optional<int64_t> on_gpu) {
  int64_t peak = on_gpu ? *on_gpu : PeakResidentBytes();
  absl::Status reduced =
      job.communicator().AllReduce(peak, {.op = ReduceOp::kMax, .label = "peak memory"}).Wait();
  if (!reduced.ok()) return reduced;
  return peak;
}

}  // namespace convoy::program
