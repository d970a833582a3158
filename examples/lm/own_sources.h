#pragma once

#include <string_view>

namespace lm {

// The C++ sources of convoy's libraries, as they were when this was built.
std::string_view OwnSources();

}  // namespace lm
