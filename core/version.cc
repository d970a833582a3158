#include "convoy/core/version.h"

namespace convoy {

const char* Version() { return CONVOY_VERSION; }

}  // namespace convoy
