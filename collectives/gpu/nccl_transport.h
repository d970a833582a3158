// The implementation of GpuTransport, which runs collectives over NCCL.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/collective.h"
#include "collectives/gpu/flat_exchange.h"
#include "collectives/gpu/nccl_monitor.h"
#include "collectives/gpu/readback_slots.h"
#include "collectives/task.h"
#include "core/internal/gpu.h"

namespace convoy {

// Runs an engine's collectives on GPU memory, over NCCL and on a stream of its own.
//
// The ranks first agree over the host's fabric on each collective, or on a whole series of them
// (see Collective::Role). So calls that do not match, on which NCCL would hang or corrupt data, are
// an error, and no kernel waits for a rank that is out of input.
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
  absl::Status AwaitOwnMark(const Mark& mark) override;
  absl::Status Await(std::span<const GpuStream> streams) override;
  ReadbackSlots& readback_slots() override { return readback_slots_; }

  // Waits for all launched collectives. Returns whether the results were finite in all of those
  // since the last call that had `check_finite` set.
  absl::StatusOr<bool> AwaitFinite();

 private:
  GpuStream stream() const { return stream_.get(); }
  absl::Status AwaitReady();

  const std::shared_ptr<Gpu> gpu_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<std::byte> scratch_;
  std::shared_ptr<std::byte> flat_;  // The buffer of `exchange_`.
  std::optional<FlatExchange> exchange_;
  ReadbackSlots readback_slots_;
  std::shared_ptr<std::byte> non_finite_;  // A pinned byte that kernels set on a NaN or infinity.
  int rank_ = 0;
  std::shared_ptr<const Cancellation> interrupt_;
  // This is declared last so that it is destroyed first: it ends the kernels that use the memory
  // above.
  std::optional<NcclMonitor> monitor_;
};

}  // namespace convoy
