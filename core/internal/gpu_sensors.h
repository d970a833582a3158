// Reads a GPU's use, memory, temperature and throttling through NVML, the driver's management
// library. NVML is loaded at run time, and the build needs none of its files.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "core/internal/cancellation.h"
#include "core/internal/mutex.h"

namespace convoy {

// What holds a GPU's clocks down. If there are several causes, it is the last one in this list.
enum class Throttle : uint8_t {
  kNone,
  kPowerCap,    // The GPU draws all the power that it may, as a healthy one does under full load.
  kHardware,    // The hardware has cut the clocks to half or less, and does not say why.
  kPowerBrake,  // The host's power supply has asked for that cut.
  kHeat,
};

// A field is empty if the GPU does not report it. A GPU that MIG divides reports no use, for
// example.
struct GpuReading {
  std::optional<double> use;  // The fraction of the last second or less in which a kernel ran.
  std::optional<double> used_bytes;  // It includes the memory of other processes.
  std::optional<double> total_bytes;
  std::optional<double> celsius;
  std::optional<Throttle> throttle;
};

// Reads one GPU once a second. It does so on a thread of its own, since a call of NVML goes into
// the driver and may block there. Thread-safe.
class GpuSensors {
 public:
  // Takes the first reading of the GPU that GpuBusId calls `bus_id`. NVML's own numbers for GPUs
  // ignore CUDA_VISIBLE_DEVICES. An error's message is written to end a sentence.
  static absl::StatusOr<std::unique_ptr<GpuSensors>> Open(const std::string& bus_id);

  GpuSensors(const GpuSensors&) = delete;
  GpuSensors& operator=(const GpuSensors&) = delete;
  ~GpuSensors();

  GpuReading latest() const;

 private:
  explicit GpuSensors(std::function<GpuReading()> read);
  void KeepReading();

  const std::function<GpuReading()> read_;
  mutable Mutex mutex_;
  GpuReading latest_ ABSL_GUARDED_BY(mutex_);
  Cancellation closed_;
  std::thread reader_;
};

}  // namespace convoy
