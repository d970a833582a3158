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

// Runs `body` on each of 1 to 256 ranks, as convoy::Main would, and waits for all.
std::vector<RankResult> RunRanksWithStatus(int size, const std::function<absl::Status(Job&)>& body,
                                           const RanksOptions& options = {});

// A job of one rank, for the calling thread. By default its log is dropped.
Job MakeSoloJob(JobOptions options = {});

}  // namespace convoy::test
