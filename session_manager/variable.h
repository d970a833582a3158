// The State behind Scaffold::AddVariable and AddPerRankVariable.
#pragma once

#include <optional>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

class Variable final : public State {
 public:
  Variable(detail::VariableMemory memory, bool is_optional);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  void Resize(size_t elements) const;

  const detail::VariableMemory memory_;
  const TensorSpec spec_;  // The dtype and shape that the variable had when it was added.
  const bool may_be_absent_;
  // The variable's value before the first restore. A recovery from a checkpoint that lacks the
  // variable goes back to this value, as a new process would.
  std::optional<std::vector<std::byte>> first_value_;
};

}  // namespace convoy
