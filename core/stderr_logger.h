#pragma once

#include <memory>

#include "convoy/core/logger.h"

namespace convoy {

// Writes timed lines to standard error. Those of a rank other than 0 carry its number.
std::shared_ptr<Logger> MakeStderrLogger(int rank);

}  // namespace convoy
