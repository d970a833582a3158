#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/collective.h"
#include "collectives/gpu/nccl_monitor.h"
#include "collectives/task.h"
#include "core/internal/gpu.h"

namespace convoy {

// Runs an engine's collectives on GPU memory, over NCCL and on a stream of its own.
//
// The hosts agree on each collective first, as on any other. So NCCL, which would hang or corrupt,
// never sees calls that differ, and no kernel waits for a rank that is stuck or out of input.
class NcclTransport final : public GpuTransport, public TaskOwner {
 public:
  // Use GpuTransport::Prepare, which also calls Allocate.
  explicit NcclTransport(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}
  absl::Status Allocate();

  absl::Status Connect(const std::string& id, int rank, int size,
                       GpuSupervision supervision) override;
  void Disconnect(bool together) override;

  Gpu& gpu() const override { return *gpu_; }
  NcclMonitor& monitor() { return *monitor_; }

  TensorView Scratch(size_t size) const override {
    return {scratch_.get(),
            {DType::kU8, {static_cast<int64_t>(size)}},
            OnGpu{gpu_->device(), stream()}};
  }

  // The three stages of a collective. The first and the last are for the caller's thread, and order
  // it against the caller's streams. The task throws its errors.
  absl::Status MarkInputs(Collective& collective);
  Task Launch(Collective& collective, std::span<const Header> headers);
  absl::Status HandBack(Collective& collective);

  absl::StatusOr<Mark> MarkStreams(std::span<const GpuStream> streams) override;
  absl::Status AwaitMark(const Mark& mark, const Cancellation& interrupt) override;
  absl::Status Await(std::span<const GpuStream> streams) override;

  // Waits for all collectives. Returns whether those with check_finite, since the last call, were.
  absl::StatusOr<bool> AwaitFinite();

 private:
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
