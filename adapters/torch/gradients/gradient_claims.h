// Decides which model a gradient is meant for, when one backward pass reaches several models.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace convoy {

// In a GAN, the generator's loss passes through the critic and leaves gradients there, which a
// plain loop removes with zero_grad. Update replaces zero_grad, so this class must find such
// gradients. A model's gradients count as left over once another model is updated that was also
// reached by every pass that made them. The model's own Update may still use them, as when one loss
// trains both models, but a new pass drops them.
//
// Models are identified by their index, in the order in which they were added.
class GradientClaims {
 public:
  void AddModel(std::string name) { models_.push_back({.name = std::move(name)}); }
  void RemoveModel(size_t model);

  // Records a backward pass that reached the models whose byte in `reached` is not 0. `owner` is
  // the model whose Accumulate made the pass, if any.
  void NotePass(std::span<const std::byte> reached, std::optional<size_t> owner);
  // Records the model's update. Fails if gradients were dropped as left over that the loop may have
  // meant to accumulate.
  absl::Status NoteUpdate(size_t model);
  void NoteEndOfStep();
  // Call it before dropping left-over gradients that the program has not zeroed itself.
  void NoteDropOfLeftOvers(size_t model) { models_[model].dropped_for = models_[model].left_by; }
  void NoteNoGradients(size_t model);

  bool has_left_overs(size_t model) const { return models_[model].left_by.has_value(); }
  // Whether the left-over gradients come from an earlier step, so that even the model's own Update
  // must not use them.
  bool has_old_left_overs(size_t model) const { return models_[model].is_old; }

 private:
  struct Model {
    std::string name;
    // The other models that were reached by every pass that added to this model's gradients, or
    // nullopt if there has been no such pass.
    std::optional<std::set<size_t>> shared_with;
    // The model whose update made these gradients left over.
    std::optional<size_t> left_by;
    bool is_old = false;
    // The value of left_by for the gradients that were dropped, which the next update thus lacks.
    std::optional<size_t> dropped_for;
    int64_t last_pass = 0;    // The number of the last pass that reached this model.
    bool is_updated = false;  // Whether the model was updated after last_pass.
  };

  std::vector<Model> models_;
  int64_t passes_ = 0;
};

}  // namespace convoy
