// The flags of convoy-cuda, and the sizes of its data sets.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "program/internal/flags.h"

namespace spirals {

inline constexpr int64_t kTrainingPoints = 6000;
inline constexpr int64_t kTestPoints = 900;

absl::StatusOr<convoy::program::CommonFlags> ParseFlags(
    int argc, char** argv, const std::filesystem::path& launchers_run_dir);

}  // namespace spirals
