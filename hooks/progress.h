// The progress hook of a rank that has turned TrainingOptions::show_progress off.
#pragma once

#include <memory>

#include "convoy/monitored/hook.h"

namespace convoy {

// Returns a hook that shows nothing, but joins the collectives of a ProgressHook on another rank.
// So the ranks need not agree on show_progress.
std::shared_ptr<Hook> SilentProgressHook();

}  // namespace convoy
