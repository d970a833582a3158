// Matching named tensors with those of a source, as WarmStartOptions say.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "convoy/session_manager/warm_start.h"

namespace convoy {

struct TensorToFill {
  std::string name;
  TensorSpec spec;
  std::span<std::byte> bytes;  // The host's. Fewer than `spec` has mean a shard, which is refused.
};

// Checks all names and shapes before it reads. Damage, or `convert`, may leave the tensors half
// filled.
absl::StatusOr<WarmStartReport> FillTensors(std::span<const TensorToFill> tensors,
                                            TensorSource& source, const WarmStartOptions& options);

}  // namespace convoy
