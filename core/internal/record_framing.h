// The framing of TFRecord and event files.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace convoy {

// The checksum of a length or a payload, as it is stored.
uint32_t MaskedCrc32c(absl::string_view bytes);

// Appends the length of `payload`, the payload, and a masked CRC32C after each of the two.
void AppendRecord(std::string& out, absl::string_view payload);

}  // namespace convoy
