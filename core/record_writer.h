// The framing of TFRecord and event files.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace convoy {

// Appends the length of `payload`, the payload, and a masked CRC32C after each of the two.
void AppendRecord(std::string& out, absl::string_view payload);

}  // namespace convoy
