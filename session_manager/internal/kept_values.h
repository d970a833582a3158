// Keeps a step's loss and metrics, so that a hook can read them after the next step has been
// queued. The host then does not wait for work that the GPU has only just been given.
#pragma once

#include "convoy/session_manager/step.h"

namespace convoy {

// If `value` is a tensor library's scalar on the GPU, this starts to copy it and returns the
// GpuScalar. It returns any other value as it is. It may throw.
detail::Value AsGpuScalarIfPossible(const Step& step, const detail::Value& value);

// Returns a value whose Scalar() gives what that of `value` gives now, however late it is called.
detail::Value KeepValue(const Step& step, const detail::Value& value);

// These return a copy of a completed step that has kept its loss, or its loss and its metrics. A
// value that cannot become a GpuScalar is read at once, which may wait. They may throw.
Step KeepLoss(const Step& step);
Step KeepLossAndMetrics(const Step& step);

}  // namespace convoy
