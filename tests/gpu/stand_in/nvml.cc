// The part of NVML that convoy uses.
#include <array>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "tests/gpu/stand_in/machine.h"
#include "tests/gpu/stand_in/sensors.h"

namespace {

using stand_in::Sensors;

constexpr int kSuccess = 0;
constexpr int kUninitialized = 1;
constexpr int kInvalidArgument = 2;
constexpr int kNotSupported = 3;
constexpr int kDriverNotLoaded = 9;

struct Library {
  std::mutex mutex;
  stand_in::Nvml nvml;
  int users = 0;
  std::array<char, 256> buses{};  // A device's handle is the address of its bus here.
};

Library& TheLibrary() {
  static auto* const kLibrary = new Library;  // Threads may call it while the process exits.
  return *kLibrary;
}

int& CallsOfThisThread() {
  thread_local int calls = 0;
  return calls;
}

// Does what every call does that needs nvmlInit.
int WhileStarted(const auto& body) {
  ++CallsOfThisThread();
  const std::scoped_lock lock(TheLibrary().mutex);
  if (TheLibrary().users > 0) return body(TheLibrary());
  stand_in::Violation("NVML is used before nvmlInit or after nvmlShutdown");
  return kUninitialized;
}

int Query(void* device, const auto& body) {
  return WhileStarted([&](Library& library) {
    const auto bus = static_cast<int>(static_cast<char*>(device) - library.buses.data());
    return body(library.nvml.gpus[bus]);
  });
}

}  // namespace

void stand_in::SetNvml(Nvml nvml) {
  const std::scoped_lock lock(TheLibrary().mutex);
  TheLibrary().nvml = std::move(nvml);
}

int stand_in::NvmlCallsOfThisThread() { return CallsOfThisThread(); }

int stand_in::NvmlUsers() {
  const std::scoped_lock lock(TheLibrary().mutex);
  return TheLibrary().users;
}

// NOLINTBEGIN(readability-identifier-naming): NVML's names.
struct nvmlUtilization_t {
  unsigned gpu;
  unsigned memory;
};

struct nvmlMemory_t {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

extern "C" {

const char* nvmlErrorString(int result) {
  return result == kDriverNotLoaded ? "Driver Not Loaded" : "a stand-in's error";
}

int nvmlInit_v2() {
  ++CallsOfThisThread();
  const std::scoped_lock lock(TheLibrary().mutex);
  if (TheLibrary().nvml.start_fails) return kDriverNotLoaded;
  ++TheLibrary().users;
  return kSuccess;
}

int nvmlShutdown() {
  return WhileStarted([](Library& library) {
    --library.users;
    return kSuccess;
  });
}

// The id has the form "0000:1A:00.0".
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** device) {
  return WhileStarted([&](Library& library) {
    const size_t colon = std::string_view(id).find(':');
    if (colon == std::string_view::npos) return kInvalidArgument;
    *device = &library.buses.at(std::strtoul(id + colon + 1, nullptr, 16));
    return kSuccess;
  });
}

int nvmlDeviceGetUtilizationRates(void* device, nvmlUtilization_t* use) {
  return Query(device, [&](const Sensors& sensors) {
    if (!sensors.percent_used) return kNotSupported;
    *use = {.gpu = *sensors.percent_used, .memory = 0};
    return kSuccess;
  });
}

int nvmlDeviceGetMemoryInfo(void* device, nvmlMemory_t* memory) {
  return Query(device, [&](const Sensors& sensors) {
    constexpr uint64_t kTotal = uint64_t{80} << 30;
    *memory = {.total = kTotal, .free = kTotal - sensors.used_bytes, .used = sensors.used_bytes};
    return kSuccess;
  });
}

int nvmlDeviceGetTemperature(void* device, int sensor, unsigned* celsius) {
  return Query(device, [&](const Sensors& sensors) {
    *celsius = sensors.celsius;
    return sensor == 0 ? kSuccess : kInvalidArgument;
  });
}

int nvmlDeviceGetCurrentClocksEventReasons(void* device, unsigned long long* reasons) {
  return Query(device, [&](const Sensors& sensors) {
    *reasons = sensors.clock_reasons;
    return kSuccess;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
