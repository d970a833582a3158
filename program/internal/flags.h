// The flags that convoy-train and the example programs have in common.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "convoy/session_manager/job.h"
#include "program/internal/monitor_flags.h"

namespace convoy::program {

// A program sets its own defaults here before it parses.
struct CommonFlags {
  int64_t LastStep(int64_t steps_per_epoch) const {
    return steps.value_or(epochs * steps_per_epoch);
  }

  std::filesystem::path data;         // The last --data.
  std::vector<std::string> all_data;  // Every --data, since token files may be combined.
  std::filesystem::path run_dir;
  std::string mirror;            // See SaverOptions::mirror.
  std::optional<int64_t> steps;  // If it is not set, `epochs` decides when training ends.
  int64_t epochs = 0;
  int64_t batch = 0;
  int parts = 0;  // See ScaffoldOptions::parts.
  uint64_t seed = 1;
  double lr = 0;
  bool lr_is_given = false;
  std::optional<int> threads;
  int64_t save_every = 200;
  int64_t eval_every = 0;
  std::optional<double> hang_timeout;  // In seconds.
  DeviceChoice device = DeviceChoice::kAuto;
  std::optional<DType> wire_dtype;
  bool shard = true;
  bool json = false;

  // The output of --help or --version. If it is not empty, the program prints it and exits.
  std::string answer;

  MonitorFlags monitors;
  // For the run's record: the flags that were given, and the defaults of the others, by name.
  std::map<std::string, std::string> given;
  std::map<std::string, std::string> defaults;
};

}  // namespace convoy::program
