// Lets the ranks agree on whether their state is still fit to be saved or evaluated.
#pragma once

#include <cstdint>

#include "convoy/monitored/hook.h"
#include "core/internal/macros.h"

namespace convoy {

// Returns whether a hook on any rank has called BlockSaves. It is a collective, so every rank must
// call it.
inline absl::StatusOr<bool> StateIsBad(const HookContext& context, const char* label) {
  uint8_t blocked = context.state().saves_blocked ? 1 : 0;
  CONVOY_RETURN_IF_ERROR(context.job()
                             .communicator()
                             .AllReduce(blocked, {.op = ReduceOp::kMax, .label = label})
                             .Wait());
  return blocked != 0;
}

}  // namespace convoy
