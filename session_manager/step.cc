#include "convoy/session_manager/step.h"

#include "core/activity.h"
#include "session_manager/internals.h"
#include "session_manager/job_runtime.h"

namespace convoy {

std::shared_ptr<const void> Step::ReadingInput() const {
  return std::make_shared<ActivityScope>(RuntimeOf(*job_).activity(), Activity::kInputWait,
                                         "the step's batch");
}

void SkipBatches(Step& step, int64_t count) { step.batches_to_skip_ += count; }

void CheckGradients(Step& step) { step.checks_gradients_ = true; }

}  // namespace convoy
