#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace convoy {

// A name from a file, with control characters escaped.
inline std::string Printable(absl::string_view name) { return absl::Utf8SafeCHexEscape(name); }

// Such as "1 tensor" or "3 tensors".
inline std::string Counted(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace convoy
