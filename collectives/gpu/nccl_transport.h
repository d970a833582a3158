// The implementation of GpuTransport, which runs collectives over NCCL.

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
// The ranks first agree on each collective over the host's fabric, as they do for any other. So
// NCCL never sees mismatched calls, on which it would hang or corrupt data, and no kernel waits for
// a rank that is stuck or out of input.
class NcclTransport final : public GpuTransport, public TaskOwner {
 public:
  // Call GpuTransport::Prepare instead of this constructor. It also calls Allocate.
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

  // A collective goes through these three stages in order. MarkInputs and HandBack run on the
  // caller's thread, and order the collective after and before the work on the caller's streams.
  // Launch reports errors by throwing.
  absl::Status MarkInputs(Collective& collective);
  Task Launch(Collective& collective, std::span<const Header> headers);
  absl::Status HandBack(Collective& collective);

  absl::StatusOr<Mark> MarkStreams(std::span<const GpuStream> streams) override;
  absl::Status AwaitMark(const Mark& mark, const Cancellation& interrupt) override;
  absl::Status Await(std::span<const GpuStream> streams) override;

  // Waits for all launched collectives. Returns whether the results were finite in all of those
  // since the last call that had `check_finite` set.
  absl::StatusOr<bool> AwaitFinite();

 private:
  GpuStream stream() const { return stream_.get(); }
  Task UntilReady();
  Task AllReduceNarrowed(const Collective& collective, float share);

  const std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<std::byte> scratch_;
  std::shared_ptr<std::byte> non_finite_;  // A pinned byte that kernels set on a NaN or infinity.
  int rank_ = 0;
  std::shared_ptr<const Cancellation> interrupt_;
  // This is declared last so that it is destroyed first: it ends the kernels that use the memory
  // above.
  std::optional<NcclMonitor> monitor_;
};

}  // namespace convoy
