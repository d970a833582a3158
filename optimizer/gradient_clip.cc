#include "optimizer/internal/gradient_clip.h"

#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/macros.h"
#include "optimizer/host_kernels.h"
#include "session_manager/internal/metric_source.h"

namespace convoy {
namespace {

// A GPU sums in three levels, to avoid atomic additions, whose order is not deterministic.
constexpr size_t kFewSums = 256;
constexpr size_t kManySums = kFewSums * kFewSums;
constexpr size_t kAllSums = 1 + kFewSums + kManySums;

// A metric whose value is copied from the GPU only if a hook reads it. Hooks do so before the next
// step overwrites the sum.
struct NormOnGpu {
  double ReadScalar() const {
    double squared = 0;
    ThrowIfFailed(CopyToHost(job->communicator(), {sum.get(), {DType::kF64, {}}, place},
                             reinterpret_cast<std::byte*>(&squared)));
    return std::sqrt(squared);
  }

  Job* job;
  std::shared_ptr<const double> sum;
  OnGpu place;
};

}  // namespace

absl::Status CheckMaxNorm(double max_norm) {
  if (max_norm > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("Cannot clip gradients to the norm ", max_norm, ". Give one above 0."));
}

absl::StatusOr<GradientClip> GradientClip::Create(Job& job, double max_norm,
                                                  std::optional<OnGpu> place) {
  CONVOY_RETURN_IF_ERROR(CheckMaxNorm(max_norm));
  GradientClip clip(job, max_norm);
  if (!place) {
    clip.sums_ = std::make_shared<double>();
    return clip;
  }
  CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(job.communicator(), *place));
  CONVOY_ASSIGN_OR_RETURN(const auto memory, transport->gpu().Allocate(kAllSums * sizeof(double)));
  clip.sums_ = std::reinterpret_pointer_cast<double>(memory);
  return clip;
}

absl::Status GradientClip::Begin(std::optional<OnGpu> place) {
  place_ = place;
  if (!place) {
    *sums_ = 0;
    return absl::OkStatus();
  }
  Gpu& gpu = job_->communicator().services().gpu()->gpu();
  return gpu.Zero(std::as_writable_bytes(std::span(sums_.get(), kAllSums)), place->stream);
}

absl::Status GradientClip::Add(const Memory& slice) {
  if (slice.bytes.empty()) return absl::OkStatus();
  if (!place_) {
    *sums_ += SumOfSquares(slice);
    return absl::OkStatus();
  }
  Gpu& gpu = job_->communicator().services().gpu()->gpu();
  return gpu.AddUp(slice.bytes, slice.dtype, /*squares=*/true,
                   std::span(sums_.get(), kAllSums).last(kManySums), place_->stream);
}

absl::Status GradientClip::Finish(Step& step) {
  if (place_) {
    Gpu& gpu = job_->communicator().services().gpu()->gpu();
    const std::span all(sums_.get(), kAllSums);
    const auto fold = [&](std::span<double> from, std::span<double> into) {
      return gpu.AddUp(std::as_writable_bytes(from), DType::kF64, /*squares=*/false, into,
                       place_->stream);
    };
    CONVOY_RETURN_IF_ERROR(fold(all.last(kManySums), all.subspan(1, kFewSums)));
    CONVOY_RETURN_IF_ERROR(fold(all.subspan(1, kFewSums), all.first(1)));
  }
  const TensorView total(sums_.get(), {DType::kF64, {}}, place_);
  CONVOY_RETURN_IF_ERROR(
      step.communicator().AllReduce(total, {.label = "the gradient norm"}).Wait());
  const MetricSource source(step, "gradient clipping", this);
  if (place_) {
    step.Log("gradient_norm", NormOnGpu{job_, sums_, *place_});
  } else {
    step.Log("gradient_norm", std::sqrt(*sums_));
  }
  return absl::OkStatus();
}

}  // namespace convoy
