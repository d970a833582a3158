// Ranks as threads of the test's process.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "convoy/session_manager/job.h"
#include "core/file_system.h"

namespace convoy::test {

struct RanksOptions {
  int ranks_per_host = 0;                                      // Default: all on one.
  std::function<std::shared_ptr<Clock>(int rank)> clock;       // Default: the system's.
  std::function<std::shared_ptr<FileSystem>(int rank)> files;  // Default: the real one.
  std::function<std::shared_ptr<Logger>(int rank)> logger;     // Default: into RankResult::log.
};

struct RankResult {
  absl::Status status;  // What the body returned or threw.
  int exit_code = 0;
  std::vector<std::string> log;
};

// Runs `body` on each rank, as convoy::Main would. The body returns a Status.
std::vector<RankResult> RunRanksWithStatus(int size, const std::function<absl::Status(Job&)>& body,
                                           const RanksOptions& options = {});

// The same for a body that makes its own assertions. An exception from it fails the test.
void RunRanks(int size, const std::function<void(Job&)>& body, const RanksOptions& options = {});

// A job of one rank, for the calling thread. By default its log is dropped.
Job MakeSoloJob(JobOptions options = {});

}  // namespace convoy::test
