#include "core/internal/gpu_sensors.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"
#include "core/internal/shared_library.h"

namespace convoy {
namespace {

constexpr absl::Duration kReadingInterval = absl::Seconds(1);

// One GPU in NVML. The part of NVML's binary interface that it needs is declared here, since nvml.h
// comes in a package of its own, which many installations of CUDA lack.
class NvmlDevice {
 public:
  NvmlDevice() = default;
  NvmlDevice(const NvmlDevice&) = delete;
  NvmlDevice& operator=(const NvmlDevice&) = delete;
  // NVML counts its users, so this does not end it for NCCL or libtorch.
  ~NvmlDevice() {
    if (has_started_) shut_down_();
  }

  absl::Status Open(const std::string& bus_id) {
    SharedLibrary library({"libnvidia-ml.so.1"}, "");
    if (!library) {
      return absl::NotFoundError(
          "there is no NVML (put the driver's libnvidia-ml.so.1 on LD_LIBRARY_PATH)");
    }
    Result (*start)() = nullptr;
    Result (*find)(const char*, Handle*) = nullptr;
    const char* (*describe)(Result) = nullptr;
    library.Find("nvmlInit_v2", start);
    library.Find("nvmlShutdown", shut_down_);
    library.Find("nvmlErrorString", describe);
    library.Find("nvmlDeviceGetHandleByPciBusId_v2", find);
    if (!library.missing().empty()) {
      return absl::FailedPreconditionError(
          absl::StrCat("NVML lacks ", library.missing(), " (install the driver again)"));
    }
    // A sensor whose function is missing is left out of the readings.
    library.Find("nvmlDeviceGetUtilizationRates", get_use_);
    library.Find("nvmlDeviceGetMemoryInfo", get_memory_);
    library.Find("nvmlDeviceGetTemperature", get_temperature_);
    library.Find("nvmlDeviceGetCurrentClocksEventReasons", get_reasons_);
    // Older drivers have only this name for it.
    if (get_reasons_ == nullptr) {
      library.Find("nvmlDeviceGetCurrentClocksThrottleReasons", get_reasons_);
    }

    Result result = start();
    has_started_ = result == kSuccess;
    if (has_started_) result = find(bus_id.c_str(), &handle_);
    if (result == kSuccess) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat("NVML fails with '", describe(result),
                                                      "' for GPU ", bus_id, " (see nvidia-smi)"));
  }

  GpuReading Read() const {
    constexpr int kSensorOfTheChip = 0;
    GpuReading reading;
    if (Percentages use; Ask(get_use_, &use)) reading.use = use.kernels / 100.0;
    if (Bytes memory; Ask(get_memory_, &memory)) {
      reading.used_bytes = static_cast<double>(memory.used);
      reading.total_bytes = static_cast<double>(memory.total);
    }
    if (unsigned celsius = 0; Ask(get_temperature_, kSensorOfTheChip, &celsius)) {
      reading.celsius = celsius;
    }
    if (Wide reasons = 0; Ask(get_reasons_, &reasons)) reading.throttle = ThrottleOf(reasons);
    return reading;
  }

 private:
  using Result = int;
  using Handle = void*;
  using Wide = unsigned long long;
  static constexpr Result kSuccess = 0;

  struct Percentages {
    unsigned kernels = 0;
    unsigned memory_traffic = 0;
  };
  struct Bytes {
    Wide total = 0;
    Wide free = 0;
    Wide used = 0;
  };

  // The other bits stand for an idle GPU, and for clocks that an administrator has chosen.
  static Throttle ThrottleOf(Wide reasons) {
    constexpr Wide kPowerCapBit = 0x4;
    constexpr Wide kHardwareBit = 0x8;
    constexpr Wide kHeatBits = 0x20 | 0x40;  // By the driver, and by the hardware.
    constexpr Wide kPowerBrakeBit = 0x80;
    if ((reasons & kHeatBits) != 0) return Throttle::kHeat;
    if ((reasons & kPowerBrakeBit) != 0) return Throttle::kPowerBrake;
    if ((reasons & kHardwareBit) != 0) return Throttle::kHardware;
    return (reasons & kPowerCapBit) != 0 ? Throttle::kPowerCap : Throttle::kNone;
  }

  template <typename... Arguments>
  bool Ask(Result (*function)(Handle, Arguments...), Arguments... arguments) const {
    return function != nullptr && function(handle_, arguments...) == kSuccess;
  }

  Result (*shut_down_)() = nullptr;
  Result (*get_use_)(Handle, Percentages*) = nullptr;
  Result (*get_memory_)(Handle, Bytes*) = nullptr;
  Result (*get_temperature_)(Handle, int, unsigned*) = nullptr;
  Result (*get_reasons_)(Handle, Wide*) = nullptr;
  bool has_started_ = false;
  Handle handle_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GpuSensors>> GpuSensors::Open(const std::string& bus_id) {
  auto device = std::make_shared<NvmlDevice>();
  CONVOY_RETURN_IF_ERROR(device->Open(bus_id));
  return std::unique_ptr<GpuSensors>(new GpuSensors([device] { return device->Read(); }));
}

GpuSensors::GpuSensors(std::function<GpuReading()> read)
    : read_(std::move(read)), latest_(read_()), reader_(&GpuSensors::KeepReading, this) {}

GpuSensors::~GpuSensors() {
  closed_.Cancel(absl::CancelledError("The sensors are closed."));
  reader_.join();
}

GpuReading GpuSensors::latest() const {
  const MutexLock lock(mutex_);
  return latest_;
}

void GpuSensors::KeepReading() {
  while (!closed_.WaitFor(kReadingInterval)) {
    const GpuReading reading = read_();
    const MutexLock lock(mutex_);
    latest_ = reading;
  }
}

}  // namespace convoy
