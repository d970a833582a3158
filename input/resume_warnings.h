// The warnings that a Sampler or a pipeline logs, after its name, when a run resumes with different
// options.
#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace convoy {

inline std::string KeepsItsSeed(uint64_t saved, uint64_t given) {
  return absl::StrCat("keeps its saved seed, ", saved, ", and ignores the seed ", given, ".");
}

inline std::string HasAnotherBatch(int64_t saved, int64_t given) {
  return absl::StrCat(
      "was saved with a global batch of ", saved, " and now has ", given,
      ". It goes on from the same sample, but an epoch has another number of steps.");
}

}  // namespace convoy
