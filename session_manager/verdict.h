#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace convoy {

// Why an attempt failed.
struct Verdict {
  enum class Kind : uint8_t { kError, kCrash, kHang, kLostHost };

  Kind kind = Kind::kError;
  std::optional<int> rank;  // Nothing if no one rank is to blame.
  std::string host;
  std::optional<int64_t> step;
  std::string message;  // Complete: it repeats the above.
  absl::StatusCode code = absl::StatusCode::kInternal;
  std::vector<int> lost_ranks;  // Those whose host is lost.

  absl::Status status() const { return {code, message}; }
};

}  // namespace convoy
