// Makes text from files and other programs safe to show on a terminal, where a control character
// could erase lines, retitle the window or reorder what the user reads.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace convoy {

// Returns `text` with ASCII's controls below the space, and each byte that is not valid UTF-8, as
// \xNN. DEL, the C1 controls, Unicode's line separators and the bidirectional overrides become
// \uNNNN, so that JSON stays JSON with the same value. All other text stays, and a second call
// changes nothing.
std::string Printable(absl::string_view text);

// The same for a message of several lines: newlines and tabs stay.
std::string PrintableLines(absl::string_view text);

}  // namespace convoy
