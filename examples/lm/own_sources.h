// The default training text of convoy-lm, which is built into the program.
#pragma once

#include <string_view>

namespace lm {

// Returns the C++ sources of convoy's libraries, as they were at build time.
std::string_view OwnSources();

}  // namespace lm
