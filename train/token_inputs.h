// Makes a model's inputs of windows of tokens.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "train/flags.h"
#include "train/rows.h"

namespace convoy::train {

// Knows what each of a language model's inputs is: the tokens, their labels, an attention mask or
// positions.
class TokenInputs {
 public:
  // Fails unless token files can fill all of `inputs`. With Labels::kAuto it finds out through
  // `score` whether the model shifts its labels.
  static absl::StatusOr<TokenInputs> Match(const std::vector<ModelInput>& inputs, Labels labels,
                                           const Scorer& score);

  // The length of the model's rows.
  int64_t context() const { return context_; }
  // How many tokens the model's tables have, if the export has found that out.
  std::optional<int64_t> vocabulary() const { return vocabulary_; }
  // What the labels are, or std::nullopt if the model takes none. It is never kAuto.
  std::optional<Labels> labels() const { return labels_; }

  // `windows` has context() + 1 tokens for each row.
  Rows RowsOf(std::vector<int64_t> windows) const;

 private:
  enum class Role : uint8_t { kTokens, kLabels, kMask, kPositions };

  TokenInputs() = default;
  static Role RoleOf(const ModelInput& input);
  absl::StatusOr<Labels> ProbeLabels(const ModelInput& labels, const Scorer& score) const;

  std::vector<Role> roles_;
  int64_t context_ = 0;
  std::optional<int64_t> vocabulary_;
  std::optional<Labels> labels_;
};

}  // namespace convoy::train
