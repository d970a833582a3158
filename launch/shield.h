// A scheduler, or a host that shuts down, may signal every process of a job. If that ended one of
// mpirun's daemons, or the ssh or shell that waits for one, mpirun would kill the ranks in their
// save. So daemons start through a hidden subcommand, which blocks the signals and lets ssh go.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace convoy {

inline constexpr const char* kShieldCommand = "shield";

// What mpirun is to put before its daemon's name.
std::string ShieldPrefix();

// Runs the daemon. Returns an exit code if the daemon goes on alone, or has ended.
absl::StatusOr<int> Shield(std::vector<std::string> daemon);

}  // namespace convoy
