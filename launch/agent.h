// mpirun starts an agent in the place of each rank, and the agent starts the rank. So the launcher
// learns exactly how a rank ended, gets its output with no shared file system, can tell a stopped
// rank from a lost host, and has someone on every host to clean up.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

// The hidden subcommand of `convoy` that is an agent.
inline constexpr const char* kAgentCommand = "agent";

struct AgentOrders {
  std::vector<std::string> command;
  std::vector<std::string> environment;
  int threads = 0;  // How many cores of its own the rank gets, if there are enough; 0 for any.
  std::string launch_id;
  int attempt = 0;
  absl::Duration silence_limit;

  static auto Fields(auto& self) {
    return std::tie(self.command, self.environment, self.threads, self.launch_id, self.attempt,
                    self.silence_limit);
  }
};

// What the agent reports for a program that cannot be started, as a shell would.
inline constexpr int kCannotStart = 127;

}  // namespace convoy
