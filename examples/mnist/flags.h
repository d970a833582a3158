#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "examples/common/flags.h"

namespace mnist {

struct Flags : example::CommonFlags {
  std::string model = "cnn";
};

// `launchers_run_dir` is what `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace mnist
