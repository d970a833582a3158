// The samples that convoy-train hands to its model, whatever kind of data they come from.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "convoy/core/tensor.h"

namespace convoy::train {

// What a model needs of one tensor.
struct ModelInput {
  std::string name;
  TensorSpec row;
  // If it is set, every value must be from 0 to `limit` - 1, or else be `ignored`.
  std::optional<int64_t> limit;
  std::optional<int64_t> ignored;
};

// Some samples, such as a rank's share of a batch.
struct Rows {
  int64_t size = 0;
  // Copies rows from `first` on into `batch`, which has a tensor for each of the model's inputs, in
  // order. The tensors' first dimension says how many.
  std::function<absl::Status(int64_t first, std::span<const TensorView> batch)> copy;
};

// What the model makes of some rows in evaluation mode.
struct Score {
  double loss = 0;
  double samples = 0;  // How many tokens or rows the loss is the mean of.
};
using Scorer = std::function<Score(const Rows&)>;

}  // namespace convoy::train
