// The State behind Scaffold::AddVariable and AddPerRankVariable.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

class Variable final : public State {
 public:
  Variable(detail::VariableMemory memory, bool is_optional);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

  // Nothing unless it should be the same on every rank, and is cheap to compare.
  std::optional<uint32_t> Digest() const;

 private:
  void Resize(size_t elements) const;

  const detail::VariableMemory memory_;
  const TensorSpec spec_;  // As it was added.
  const bool may_be_absent_;
  // What a new process would have, for a recovery from a checkpoint that lacks the variable.
  std::optional<std::vector<std::byte>> first_value_;
};

// One line, equal on two ranks whose small replicated variables are.
std::string VariableDigests(const Scaffold& scaffold);

// The name of the first variable that does not match another rank's digests.
std::optional<std::string> FindDifferingVariable(const Scaffold& scaffold,
                                                 absl::string_view digests);

}  // namespace convoy
