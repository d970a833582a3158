#pragma once

#include <string>
#include <string_view>

namespace lm {

// Valid UTF-8 that cannot upset a terminal: a byte that is no part of a character, or is part of a
// control character other than tab and newline, becomes \xNN.
std::string Printable(std::string_view bytes);

}  // namespace lm
