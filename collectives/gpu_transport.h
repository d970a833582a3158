#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/collective.h"
#include "collectives/nccl_monitor.h"
#include "collectives/task.h"
#include "core/gpu.h"

namespace convoy {

// Runs an engine's collectives on GPU memory, over NCCL and on a stream of its own.
//
// The hosts agree on each collective first, as on any other. So NCCL, which would hang or corrupt,
// never sees calls that differ, and no kernel waits for a rank that is stuck or out of input.
class GpuTransport : public TaskOwner {
 public:
  // What some streams, and the collectives, had been given at one moment.
  struct Mark {
    std::vector<std::shared_ptr<GpuEvent>> events;
    uint64_t collectives = 0;
  };

  // Allocates, which may wait for the GPU, and so must not happen once collectives run.
  static absl::StatusOr<std::shared_ptr<GpuTransport>> Prepare(std::shared_ptr<Gpu> gpu);
  // Every rank calls it, with the same id from MakeNcclId. Waits for all, or for the interrupt.
  absl::Status Connect(const std::string& id, int rank, int size, GpuSupervision supervision);

  Gpu& gpu() const { return *gpu_; }
  NcclMonitor& monitor() { return *monitor_; }

  static constexpr size_t kScratchBytes = 16 << 20;
  // GPU memory on the transport's own stream, free to use while no other collective is under way.
  TensorView Scratch(size_t size) const {
    return {scratch_.get(),
            {DType::kU8, {static_cast<int64_t>(size)}},
            OnGpu{gpu_->device(), stream()}};
  }

  // The three stages of a collective. The first and the last are for the caller's thread, and order
  // it against the caller's streams. The task throws its errors.
  absl::Status MarkInputs(Collective& collective);
  Task Launch(Collective& collective, std::span<const Header> headers);
  absl::Status HandBack(Collective& collective);

  // Thread-safe. Await is the only wait of a host for its GPU. It fails if what the streams have
  // computed may stem from an aborted collective, or else once `interrupt` is cancelled.
  absl::StatusOr<Mark> MarkStreams(std::span<const GpuStream> streams);
  absl::Status Await(const Mark& mark, const Cancellation& interrupt);
  // Both, for the thread that starts the collectives, until the job fails.
  absl::Status Await(std::span<const GpuStream> streams = {});

  // Waits for all collectives. Returns whether those with check_finite, since the last call, were.
  absl::StatusOr<bool> AwaitFinite();

 private:
  explicit GpuTransport(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  GpuStream stream() const { return stream_.get(); }
  Task UntilReady();
  Task AllReduceNarrowed(const Collective& collective, float share);

  const std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<std::byte> scratch_;
  std::shared_ptr<std::byte> non_finite_;  // One pinned byte.
  int rank_ = 0;
  std::shared_ptr<const Cancellation> interrupt_;
  std::optional<NcclMonitor> monitor_;  // Last: it ends the kernels that use the above.
};

}  // namespace convoy
