#pragma once

#include <memory>

#include "convoy/hooks/monitored_training_session.h"

namespace convoy {

// Has the best steps saved with their value. The Saver's options must rank them in the same way.
std::shared_ptr<Hook> KeepBestHook(const KeepBest& options);

}  // namespace convoy
