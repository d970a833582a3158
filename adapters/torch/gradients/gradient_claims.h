// Whose gradients a backward pass makes, where it reaches several models.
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

// A generator's loss passes through the critic, and leaves gradients there which a plain loop
// removes with zero_grad. Update stands in for zero_grad, so this finds them: a model's gradients
// are left over once another model has been updated that every one of their passes also reached.
// The model's own Update may still use them, as when one loss trains both. A new pass drops them.
//
// Models are known by their index, in the order in which they were added.
class GradientClaims {
 public:
  void AddModel(std::string name) { models_.push_back({.name = std::move(name)}); }
  void RemoveModel(size_t model);

  // A pass has reached the models whose byte is not 0. An `owner` is one whose Accumulate made it.
  void NotePass(std::span<const std::byte> reached, std::optional<size_t> owner);
  // Fails if the loop may have meant the gradients that were dropped to add up.
  absl::Status NoteUpdate(size_t model);
  void NoteEndOfStep();
  // Before left-over gradients, which the program has not zeroed, are dropped.
  void NoteDropOfLeftOvers(size_t model) { models_[model].dropped_for = models_[model].left_by; }
  void NoteNoGradients(size_t model);

  bool has_left_overs(size_t model) const { return models_[model].left_by.has_value(); }
  // Whether they are from an earlier step, and so of no use even to the model's own Update.
  bool has_old_left_overs(size_t model) const { return models_[model].is_old; }

 private:
  struct Model {
    std::string name;
    // The other models that all passes in its gradients have reached; nothing if it has had none.
    std::optional<std::set<size_t>> shared_with;
    std::optional<size_t> left_by;
    bool is_old = false;
    std::optional<size_t> dropped_for;  // Who left the gradients that its next update lacks.
    int64_t last_pass = 0;              // That reached it.
    bool is_updated = false;            // Since that pass.
  };

  std::vector<Model> models_;
  int64_t passes_ = 0;
};

}  // namespace convoy
