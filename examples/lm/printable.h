// Makes the bytes that the model generates safe to print.
#pragma once

#include <string>
#include <string_view>

namespace lm {

// Returns valid UTF-8 that cannot upset a terminal. A byte becomes \xNN if it is not part of a
// valid character, or is part of a control character other than tab and newline.
std::string Printable(std::string_view bytes);

}  // namespace lm
