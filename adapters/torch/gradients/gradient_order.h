// The saved order in which gradients are assigned to buckets.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "convoy/session_manager/state.h"

namespace convoy {

// The order in which the chief's first backward pass produced the gradients. The buckets follow it.
// It is saved because, between hosts and on GPUs, the rounding of a sum may depend on the buckets.
class GradientOrder final : public State {
 public:
  // Indices into the model's parameters. The list is empty until a pass has been seen.
  std::span<const int32_t> indices() const { return indices_; }

  void Set(std::vector<int32_t> indices) {
    indices_ = std::move(indices);
    changed_ = true;
  }

  // Returns whether the order has been set or restored since the last call.
  bool TakeChange() { return std::exchange(changed_, false); }

  absl::Status Save(StateWriter& writer) const override {
    if (!indices_.empty()) writer.Write("", indices_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    const std::optional<TensorSpec> spec = reader.Find("");
    Set(std::vector<int32_t>(spec ? spec->elements() : 0));
    if (spec) reader.Read("", indices_);
    return absl::OkStatus();
  }

 private:
  std::vector<int32_t> indices_;
  bool changed_ = false;
};

}  // namespace convoy
