// Lets the ranks agree on whether their state is still fit to be saved or evaluated.
#pragma once

#include <cstdint>

#include "convoy/monitored/hook.h"
#include "core/internal/macros.h"
#include "monitored/internal/late_work.h"

namespace convoy {

// Lets the guards finish checking the last step, and then returns whether a hook on any rank has
// called BlockSaves. It is a collective, so every rank must call it.
inline absl::StatusOr<bool> StateIsBad(HookContext& context, const char* label) {
  CONVOY_RETURN_IF_ERROR(LateWork::Of(context).Finish(context));
  uint8_t blocked = context.state().saves_blocked ? 1 : 0;
  CONVOY_RETURN_IF_ERROR(context.job()
                             .communicator()
                             .AllReduce(blocked, {.op = ReduceOp::kMax, .label = label})
                             .Wait());
  return blocked != 0;
}

}  // namespace convoy
