// Checks a number in the options of a pipeline or a format.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace convoy {

inline absl::Status CheckRange(absl::string_view name, int64_t value, int64_t least,
                               int64_t most = INT64_MAX) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, ". Give ", least,
                   most == INT64_MAX ? " or more" : absl::StrCat(" to ", most), "."));
}

}  // namespace convoy
