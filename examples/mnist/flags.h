// The flags of convoy-mnist.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "convoy/input/records.h"
#include "program/internal/flags.h"

namespace mnist {

struct Flags : convoy::program::CommonFlags {
  std::string model = "cnn";
  // If it is set, the program writes TFRecord files to this folder and does not train.
  std::filesystem::path write_records;
  convoy::Compression compression = convoy::Compression::kNone;
};

// `launchers_run_dir` is the run directory that `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace mnist
