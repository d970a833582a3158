// Ranks as threads of a test's process, with the real collectives and the real error handling.
// libtorch has one random generator for a process, so ranks that draw from it must be processes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "convoy/session_manager/job.h"

namespace convoy::test {

struct RanksOptions {
  int ranks_per_host = 0;                                   // Default: all on one.
  std::function<std::shared_ptr<Clock>(int rank)> clock;    // Default: the system's.
  std::function<std::shared_ptr<Logger>(int rank)> logger;  // Default: into RankResult::log.
};

struct RankResult {
  absl::Status status;  // What the body returned or threw.
  int exit_code = 0;
  std::vector<std::string> log;
};

namespace ranks_detail {

std::vector<RankResult> RunRanks(int size, const std::function<absl::Status(Job&)>& body,
                                 const RanksOptions& options);

}  // namespace ranks_detail

// Calls `body(Job&)` on each of 1 to 256 ranks at once, as convoy::Main would, and waits for all.
template <typename Body>
[[nodiscard]] std::vector<RankResult> RunRanks(int size, const Body& body,
                                               const RanksOptions& options = {}) {
  return ranks_detail::RunRanks(
      size, [&body](Job& job) { return detail::CallForStatus(body, job); }, options);
}

// A job of one rank, for the calling thread. By default its log is dropped.
Job MakeSoloJob(JobOptions options = {});

}  // namespace convoy::test
