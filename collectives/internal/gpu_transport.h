// A job's GPUs as the rest of the library sees them: how to connect them over NCCL, and how to wait
// for them in a way that a failure can interrupt.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "convoy/core/logger.h"
#include "core/internal/activity.h"
#include "core/internal/cancellation.h"
#include "core/internal/gpu.h"

namespace convoy {

// How a GPU's communicator is tied into its job.
struct GpuSupervision {
  std::shared_ptr<const Cancellation> interrupt;
  std::shared_ptr<ActivityTracker> activity;
  std::shared_ptr<Logger> log;
  // Both are called from any thread, until the monitor has ended.
  std::function<absl::Duration()> timeout;
  std::function<void(const absl::Status&)> report;  // Fails the job.
};

class GpuTransport {
 public:
  // The work that some streams, and the collectives, had been given at one moment.
  struct Mark {
    std::vector<std::shared_ptr<GpuEvent>> events;
    uint64_t collectives = 0;
  };

  // Allocates memory, which may wait for the GPU. So it must not be called once collectives run.
  static absl::StatusOr<std::shared_ptr<GpuTransport>> Prepare(std::shared_ptr<Gpu> gpu);
  virtual ~GpuTransport() = default;

  // Every rank calls it, with the same id from MakeNcclId. Waits for all, or for the interrupt.
  virtual absl::Status Connect(const std::string& id, int rank, int size,
                               GpuSupervision supervision) = 0;
  // Returns when the GPU has let go of every buffer. Unless all ranks call it `together`, the
  // communicator must have been aborted.
  virtual void Disconnect(bool together) = 0;

  virtual Gpu& gpu() const = 0;

  static constexpr size_t kScratchBytes = 16 << 20;
  // GPU memory on the transport's own stream, free to use while no other collective is under way.
  virtual TensorView Scratch(size_t size) const = 0;

  // These two are thread-safe. AwaitMark is the only place where a host waits for its GPU. It fails
  // if what the streams have computed may stem from an aborted collective, or else once `interrupt`
  // is cancelled.
  virtual absl::StatusOr<Mark> MarkStreams(std::span<const GpuStream> streams) = 0;
  virtual absl::Status AwaitMark(const Mark& mark, const Cancellation& interrupt) = 0;
  // Does both, for the thread that starts the collectives. The job's failure interrupts it.
  virtual absl::Status Await(std::span<const GpuStream> streams) = 0;
};

// Such as 22809 for 2.28.9. NotFound if there is no NCCL; any other error is about one that cannot
// be used. Both read as those of CountGpus do.
absl::StatusOr<int> NcclVersion();

inline std::string NcclVersionName(int version) {
  // Before 2.9 the code had a digit less.
  const int major = version < 10'000 ? 1000 : 10'000;
  return std::to_string(version / major) + "." + std::to_string(version % major / 100) + "." +
         std::to_string(version % 100);
}

// One rank makes an id, which serves one call of Connect on every rank.
absl::StatusOr<std::string> MakeNcclId();

}  // namespace convoy
