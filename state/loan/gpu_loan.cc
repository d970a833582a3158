#include "state/loan/gpu_loan.h"

#include <algorithm>
#include <utility>

#include "collectives/internal/gpu_copies.h"
#include "core/internal/macros.h"

namespace convoy {

absl::StatusOr<std::span<double>> TakeSums(PinnedBuffer& pinned, Gpu& gpu, const TensorSpec& spec) {
  // One thread of the GPU computes each sum. Fewer sums would take longer, and more would take a
  // noticeable share of the memory and the traffic.
  constexpr size_t kSumsInBlock = 256;
  constexpr size_t kElementsInSum = 256;
  const size_t count = kSumsInBlock * ((spec.elements() / (kSumsInBlock * kElementsInSum)) + 1);
  CONVOY_ASSIGN_OR_RETURN(std::byte* const memory, pinned.Take(gpu, count * sizeof(double)));
  const std::span sums(reinterpret_cast<double*>(memory), count);
  std::ranges::fill(sums, 0);
  return sums;
}

absl::Status QueueSums(Gpu& gpu, const ConstTensorView& tensor, std::span<double> sums,
                       GpuStream stream) {
  if (sums.empty()) return absl::OkStatus();
  return gpu.AddUp({const_cast<std::byte*>(tensor.data()), tensor.spec().bytes()},
                   tensor.spec().dtype, sums, stream);
}

GpuLoan::GpuLoan(std::vector<Tensor> tensors, std::shared_ptr<CUstream_st> stream)
    : tensors_(std::move(tensors)), stream_(std::move(stream)) {}

absl::Status GpuLoan::Begin(Gpu& gpu) {
  CONVOY_RETURN_IF_ERROR(FollowWrites(gpu));
  // What has been queued must be waited for, even if the rest could not be.
  absl::Status queued = QueueReads(gpu);
  CONVOY_ASSIGN_OR_RETURN(all_read_, gpu.Record(stream()));
  queued.Update(QueueChecks(gpu));
  CONVOY_ASSIGN_OR_RETURN(all_done_, gpu.Record(stream()));
  return queued;
}

absl::Status GpuLoan::FollowWrites(Gpu& gpu) {
  const MutexLock lock(mutex_);
  for (const Tensor& tensor : tensors_) {
    GpuStream own = tensor.view.gpu()->stream;
    waits_[own] = false;
    CONVOY_RETURN_IF_ERROR(QueueSums(gpu, tensor.view, tensor.sums_before, own));
  }
  for (const auto& [own, waits] : waits_) {
    CONVOY_ASSIGN_OR_RETURN(const auto written, gpu.Record(own));
    CONVOY_RETURN_IF_ERROR(written->Precede(stream()));
  }
  return absl::OkStatus();
}

absl::Status GpuLoan::QueueReads(Gpu& gpu) const {
  for (const Tensor& tensor : tensors_) {
    CONVOY_RETURN_IF_ERROR(QueueSums(gpu, tensor.view, tensor.sums_to_compare, stream()));
    if (tensor.copy == nullptr) continue;
    CONVOY_RETURN_IF_ERROR(gpu.Copy(tensor.view.bytes(), tensor.copy, stream()));
  }
  return absl::OkStatus();
}

absl::Status GpuLoan::QueueChecks(Gpu& gpu) const {
  for (const Tensor& tensor : tensors_) {
    CONVOY_RETURN_IF_ERROR(
        QueueSums(gpu, {tensor.copy, tensor.view.spec()}, tensor.sums_of_copy, stream()));
  }
  return absl::OkStatus();
}

absl::Status GpuLoan::Precede(GpuStream stream) {
  const MutexLock lock(mutex_);
  const auto own = waits_.find(stream);
  if (!all_read_ || (own != waits_.end() && std::exchange(own->second, true))) {
    return absl::OkStatus();
  }
  return all_read_->Precede(stream);
}

bool GpuLoan::HasFinished() const { return all_done_ && all_done_->HasPassed().value_or(false); }

bool GpuLoan::IsIntact() const {
  return std::ranges::all_of(tensors_, [](const Tensor& tensor) {
    return std::ranges::equal(std::as_bytes(tensor.sums_before),
                              std::as_bytes(tensor.sums_of_copy));
  });
}

}  // namespace convoy
