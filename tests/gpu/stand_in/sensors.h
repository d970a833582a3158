// A stand-in for NVML (libnvidia-ml), whose GPUs report what a test tells them to. Like the real
// one, it knows a GPU by its place on the PCI bus, whatever CUDA calls it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace stand_in {

// A query of a field that is empty fails as not supported.
struct Sensors {
  std::optional<unsigned> percent_used = 100;
  uint64_t used_bytes = uint64_t{1} << 30;  // Of 80 GiB.
  unsigned celsius = 50;
  uint64_t clock_reasons = 0;  // NVML's nvmlClocksEventReasons.
};

struct Nvml {
  bool start_fails = false;
  std::map<int, Sensors> gpus;  // By the number of the bus. Other GPUs have the defaults.
};
// For the whole process.
void SetNvml(Nvml nvml);

int NvmlCallsOfThisThread();
// How many calls of nvmlInit have had no nvmlShutdown.
int NvmlUsers();

}  // namespace stand_in
