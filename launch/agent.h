// mpirun starts an agent in the place of each rank, and the agent starts the rank. So the launcher
// learns exactly how a rank ended, gets its output with no shared file system, can tell a stopped
// rank from a lost host, and has someone on every host to clean up.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

struct AgentOrders {
  std::vector<std::string> command;
  std::vector<std::string> environment;
  int threads = 0;  // How many cores of its own the rank gets, if there are enough; 0 for any.
  std::string launch_id;
  int attempt = 0;
  absl::Duration silence_limit;
};

// The message that gives an agent its orders.
std::string SayStart(const AgentOrders& orders);

// The exit codes that the agent reports, as a shell would, for a program that it may not start and
// for one that it cannot start.
inline constexpr int kMayNotStart = 126;
inline constexpr int kCannotStart = 127;

}  // namespace convoy
