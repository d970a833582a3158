#include "adapters/torch/gradients/gradient_claims.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace convoy {

void GradientClaims::RemoveModel(size_t model) {
  models_.erase(models_.begin() + static_cast<std::ptrdiff_t>(model));
  for (Model& other : models_) other = {.name = std::move(other.name)};
}

void GradientClaims::NotePass(std::span<const std::byte> reached, std::optional<size_t> owner) {
  ++passes_;
  for (size_t i = 0; i < models_.size(); ++i) {
    if (reached[i] == std::byte{0}) continue;
    Model& model = models_[i];
    std::set<size_t> others;
    for (size_t other = 0; other < models_.size(); ++other) {
      const bool claims = other != i && reached[other] != std::byte{0} && owner != i;
      if (claims && (!model.shared_with || model.shared_with->contains(other)))
        others.insert(other);
    }
    model.shared_with = std::move(others);
    model.last_pass = passes_;
    if (std::exchange(model.is_updated, false)) model.dropped_for.reset();
  }
}

absl::Status GradientClaims::NoteUpdate(size_t model) {
  Model& updated = models_[model];
  updated.is_updated = true;
  for (Model& other : models_) {
    if (other.shared_with && other.shared_with->contains(model)) other.left_by = model;
  }
  for (const Model& robbed : models_) {
    if (!robbed.dropped_for || !robbed.is_updated) continue;
    const Model& other = models_[*robbed.dropped_for];
    if (!other.is_updated || other.last_pass != robbed.last_pass) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "One backward pass has updated both '", robbed.name, "' and '", other.name,
        "', but an earlier one that reached both updated only '", other.name,
        "'. It is unclear whether that one should count for '", robbed.name,
        "'. If so, make it with that model's Accumulate. If not, call its zero_grad after it."));
  }
  return absl::OkStatus();
}

void GradientClaims::NoteEndOfStep() {
  for (Model& model : models_) {
    model.is_old = model.left_by.has_value();
  }
}

void GradientClaims::NoteNoGradients(size_t model) {
  models_[model].shared_with.reset();
  models_[model].left_by.reset();
  models_[model].is_old = false;
}

}  // namespace convoy
