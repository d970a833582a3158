#include "convoy/collectives/gradient_sync.h"

#include <utility>

#include "collectives/internal/bucket_sync.h"
#include "core/internal/macros.h"

namespace convoy {

GradientSync::GradientSync(std::vector<TensorSpec> gradients, const GradientSyncOptions& options)
    : buckets_(std::make_unique<BucketSync>(std::move(gradients), options,
                                            BucketSync::Extent::kWhole)) {}

GradientSync::GradientSync(GradientSync&& other) noexcept = default;

GradientSync& GradientSync::operator=(GradientSync&& other) noexcept = default;

GradientSync::~GradientSync() = default;

void GradientSync::Begin(Communicator& communicator, double weight, bool check) {
  buckets_->Begin(communicator, weight, check);
}

void GradientSync::SetReady(size_t index, const TensorView& gradient, bool used) {
  buckets_->SetReady(index, gradient, used);
}

absl::StatusOr<GradientSync::Outcome> GradientSync::Finish() {
  CONVOY_ASSIGN_OR_RETURN(const bool finite, buckets_->Finish());
  return Outcome{.finite = finite, .checked = buckets_->was_checked()};
}

bool GradientSync::was_used(size_t index) const { return buckets_->was_used(index); }

void GradientSync::Abandon() { buckets_->Abandon(); }

}  // namespace convoy
