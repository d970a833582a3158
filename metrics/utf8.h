// Makes names and text safe for metric files, whose readers reject anything but valid UTF-8.
#pragma once

#include <string>

#include "absl/strings/escaping.h"
#include "metrics/internal/json.h"

namespace convoy {

// Bytes that are not valid UTF-8 become the replacement character, U+FFFD.
inline std::string StoredText(const std::string& text) { return FromJsonString(JsonString(text)); }

// A name that is not valid UTF-8 is escaped, as in "caf\xe9", so that different names stay
// distinct.
inline std::string StoredName(const std::string& name) {
  return StoredText(name) == name ? name : absl::CHexEscape(name);
}

}  // namespace convoy
