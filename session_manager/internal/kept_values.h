// Keeps a step's loss and metrics, so that a hook can read them after the next step has been
// queued. The host then does not wait for work that the GPU has only just been given.
#pragma once

#include "convoy/session_manager/step.h"

namespace convoy {

// Returns a value whose Scalar() gives what that of `value` gives now, however late it is called. A
// value that convoy cannot copy from the GPU by itself is read at once, which waits. It may throw.
detail::Value KeepValue(const Step& step, const detail::Value& value);

// These return a copy of a completed step that has kept its loss, or its loss and its metrics.
Step KeepLoss(const Step& step);
Step KeepLossAndMetrics(const Step& step);

}  // namespace convoy
