#include "adapters/torch/update/shared_weights.h"

#include "adapters/torch/cuda.h"
#include "adapters/torch/tensor_spec.h"
#include "core/internal/macros.h"

namespace convoy {

absl::Status SharedWeights::Share(std::span<const Updated> updated) {
  bool has_copies = false;
  memory_.clear();
  for (const auto& [parameter, contiguous] : updated) {
    travelling_.push_back(contiguous);
    memory_.push_back(MemoryOf(contiguous));
    has_copies |= !contiguous.is_same(parameter);
    // Advance the version, so that autograd refuses a graph that was built with the old weights.
    parameter.unsafeGetTensorImpl()->bump_version();
  }
  gather_.Start(job_.communicator(), memory_);

  if (!overlaps_ || has_copies || job_.size() == 1) {
    CONVOY_RETURN_IF_ERROR(Await());
    for (const auto& [parameter, contiguous] : updated) {
      if (!contiguous.is_same(parameter)) parameter.copy_(contiguous);
    }
    return absl::OkStatus();
  }
  for (size_t group = 0, begin = 0; group < gather_.groups(); begin = gather_.end_of(group++)) {
    const auto wait = [this, group, place = memory_[begin].gpu] {
      ThrowIfFailed(gather_.Await(group));
      if (place) JoinStreams({&*place, 1});  // The op may be on another stream than the update.
    };
    gates_.emplace_back(std::span(travelling_).first(gather_.end_of(group)).subspan(begin),
                        TensorGate::Stops::kAnyUse, wait);
  }
  return absl::OkStatus();
}

absl::Status SharedWeights::Await() {
  gates_.clear();
  const absl::Status arrived = gather_.AwaitAll();
  travelling_.clear();
  return arrived;
}

}  // namespace convoy
