// What a model's machine code was compiled for, and whether this rank can run it.
#pragma once

#include <c10/core/Device.h>

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace convoy {

struct PackageTarget {
  // Fails, with the remedy, unless the code can run on `device` in this process.
  absl::Status CheckRunsOn(c10::Device device) const;

  std::string torch;                      // Such as "2.10".
  std::string device_type;                // "cpu" or "cuda".
  std::string machine;                    // Such as "x86_64".
  std::vector<std::string> instructions;  // As /proc/cpuinfo names them.
  std::string capability;                 // A GPU's, such as "9.0".
};

}  // namespace convoy
