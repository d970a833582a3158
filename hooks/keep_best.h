// The hook behind TrainingOptions::keep_best.
#pragma once

#include <memory>

#include "convoy/hooks/monitored_training_session.h"

namespace convoy {

// Requests a save, with the metric's value, of each step that is among the best so far. A value
// that comes as the session closes is added to the last checkpoint. The Saver's options must rank
// the values in the same way.
std::shared_ptr<Hook> KeepBestHook(const KeepBest& options);

}  // namespace convoy
