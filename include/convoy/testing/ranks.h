// Runs a job's ranks as threads of a test's process, with the real collectives and error handling.
// libtorch has one random generator per process, so ranks that draw from it must be processes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "convoy/session_manager/job.h"

namespace convoy::test {

// Options of RunRanks.
struct RanksOptions {
  // How many ranks share each simulated host. 0 puts all of them on one.
  int ranks_per_host = 0;
  // Returns the clock of a rank. Defaults to the system's clock.
  std::function<std::shared_ptr<Clock>(int rank)> clock;
  // Returns the logger of a rank. By default the messages go to RankResult::log.
  std::function<std::shared_ptr<Logger>(int rank)> logger;
};

// How one rank of RunRanks ended.
struct RankResult {
  absl::Status status;           // What the rank's body returned or threw.
  int exit_code = 0;             // The code with which the rank's process would have exited.
  std::vector<std::string> log;  // The rank's messages, unless RanksOptions::logger is set.
};

namespace ranks_detail {

std::vector<RankResult> RunRanks(int size, const std::function<absl::Status(Job&)>& body,
                                 const RanksOptions& options);

}  // namespace ranks_detail

// Calls `body(Job&)` on `size` ranks at once, as convoy::Main would, and waits for all of them.
// `size` is from 1 to 256. Returns the results in rank order.
template <typename Body>
[[nodiscard]] std::vector<RankResult> RunRanks(int size, const Body& body,
                                               const RanksOptions& options = {}) {
  return ranks_detail::RunRanks(
      size, [&body](Job& job) { return detail::CallForStatus(body, job); }, options);
}

// Returns a job of one rank, for use on the calling thread. By default its log is discarded.
Job MakeSoloJob(JobOptions options = {});

}  // namespace convoy::test
