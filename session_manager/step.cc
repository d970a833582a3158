#include "convoy/session_manager/step.h"

#include "core/activity.h"
#include "session_manager/job_runtime.h"

namespace convoy {

std::shared_ptr<const void> Step::ReadingInput() const {
  return std::make_shared<ActivityScope>(job_->runtime()->activity(), Activity::kInputWait,
                                         "the step's batch");
}

}  // namespace convoy
