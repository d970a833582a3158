#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace mnist {

struct Flags {
  std::string model = "cnn";
  std::filesystem::path data;
  std::filesystem::path run_dir;
  std::optional<int64_t> steps;
  int64_t epochs = 3;
  int64_t batch = 128;
  uint64_t seed = 1;
  double lr = 0.05;
  bool lr_is_given = false;
  std::optional<int> threads;
  int64_t save_every = 200;
  int64_t eval_every = 0;
  std::optional<double> hang_timeout;  // In seconds.
  bool json = false;

  // The answer to --help or --version. If there is one, the program only prints it.
  std::string answer;
};

// `launchers_run_dir` is what `convoy run` was given, or empty.
absl::StatusOr<Flags> ParseFlags(int argc, char** argv,
                                 const std::filesystem::path& launchers_run_dir);

}  // namespace mnist
