// A helper that puts a count and its noun into a message.

#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/str_cat.h"

namespace convoy {

// Returns a phrase such as "1 tensor" or "3 tensors".
inline std::string Counted(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace convoy
