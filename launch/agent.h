// The agent is a helper process: mpirun starts one in place of each rank, and the agent starts the
// rank. Through it the launcher learns exactly how a rank ended, gets its output without a shared
// file system, can tell a stopped rank from a lost host, and can clean up on every host.
#pragma once

#include <string>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

struct AgentOrders {
  std::vector<std::string> command;
  std::vector<std::string> environment;
  // How many cores to pin the rank to, if the host has enough. With 0 it is not pinned.
  int threads = 0;
  std::string launch_id;
  int attempt = 0;
  absl::Duration silence_limit;
};

// Returns the encoded message that tells an agent to start its rank.
std::string SayStart(const AgentOrders& orders);

// The exit codes that the agent reports, as a shell would, when it refuses to start the program and
// when it fails to start it.
inline constexpr int kMayNotStart = 126;
inline constexpr int kCannotStart = 127;

}  // namespace convoy
