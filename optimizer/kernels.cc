#include "optimizer/internal/kernels.h"

#include <utility>

#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/macros.h"
#include "optimizer/host_kernels.h"

namespace convoy {
namespace {

class GpuKernels final : public Kernels {
 public:
  // The GPU outlasts the transport, which a recovery replaces.
  explicit GpuKernels(Gpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t bytes) override {
    return gpu_.Allocate(bytes);
  }
  absl::Status Zero(std::span<std::byte> bytes) override { return gpu_.Zero(bytes, stream()); }

  size_t scratch_size() const override { return kFewSums + kManySums; }

  absl::Status Measure(std::span<const MeasuredPiece> pieces, std::span<double> out) override {
    const std::span many = out.last(kManySums);
    const std::span few = out.last(scratch_size()).first(kFewSums);
    CONVOY_RETURN_IF_ERROR(Zero(std::as_writable_bytes(out)));
    CONVOY_RETURN_IF_ERROR(gpu_.AddUpSquares(pieces, many, out.data() + 1, stream()));
    CONVOY_RETURN_IF_ERROR(gpu_.AddUp(std::as_writable_bytes(many), DType::kF64, few, stream()));
    return gpu_.AddUp(std::as_writable_bytes(few), DType::kF64, out.first(1), stream());
  }

  absl::Status MeasureExactly(std::span<const MeasuredPiece> pieces, std::span<double> out,
                              ExactSum* sum) override {
    CONVOY_RETURN_IF_ERROR(Zero(std::as_writable_bytes(out)));
    CONVOY_RETURN_IF_ERROR(Zero(std::as_writable_bytes(std::span(sum, 1))));
    return gpu_.AddUpSquares(pieces, sum, out.data() + 1, stream());
  }

  absl::Status Conclude(const Conclusion& conclusion) override {
    return gpu_.Conclude(conclusion, stream());
  }
  absl::Status Update(const UpdateStep& step) override { return gpu_.Update(step, stream()); }
  absl::Status UndoIfSkipped(std::span<const UndonePiece> pieces,
                             const GradientVerdict* verdict) override {
    return gpu_.UndoIfSkipped(pieces, verdict, stream());
  }

 private:
  // A GPU sums in three levels, to avoid atomic additions, whose order is not deterministic.
  static constexpr size_t kFewSums = 256;
  static constexpr size_t kManySums = kFewSums * kFewSums;

  GpuStream stream() const { return place()->stream; }

  Gpu& gpu_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Kernels>> Kernels::Create(Job& job, std::optional<OnGpu> place,
                                                         ParallelFor threads) {
  if (!place) return MakeHostKernels(job, std::move(threads));
  CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(job.communicator(), *place));
  auto kernels = std::make_shared<GpuKernels>(transport->gpu());
  kernels->set_place(place);
  return kernels;
}

}  // namespace convoy
