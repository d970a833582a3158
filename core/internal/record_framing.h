// The record framing that TFRecord files and TensorBoard event files share.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace convoy {

// Returns the checksum of a record's length or payload, in the masked form that the file stores.
uint32_t MaskedCrc32c(absl::string_view bytes);

// Appends the length of `payload`, the payload, and a masked CRC32C after each of the two.
void AppendRecord(std::string& out, absl::string_view payload);

}  // namespace convoy
