// What a run records about itself: its identity, command, options, versions and hosts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace convoy {

// Describes the present start of a run. The chief adds it to convoy-run.json in the run directory,
// and passes it to Sink::Open. Passwords, tokens and the signatures of URLs are left out of it. In
// a session without a run directory or without a RunRecordHook, only `resumed_from` is set.
struct RunRecord {
  // A host, and how many ranks it has.
  struct Host {
    std::string name;
    int ranks = 0;
  };

  // 32 random hexadecimal digits, which stay the same across restarts and rollbacks. A fork, or a
  // job that starts over without a checkpoint, gets new ones. It is empty if the run has no record.
  std::string id;
  // The run directory.
  std::filesystem::path directory;

  // When this start was.
  absl::Time time;
  // The step that the session has restored, or std::nullopt if it has initialized the state.
  std::optional<int64_t> resumed_from;
  // The words of the chief's command line, and the directory in which it ran.
  std::vector<std::string> command;
  std::filesystem::path working_directory;
  // TrainingOptions::hyperparameters, and the session's own options, which begin with "convoy.".
  std::map<std::string, std::string> options;
  // The versions of convoy, the compiler and MPI, and of libtorch and NCCL if they are in use.
  std::map<std::string, std::string> versions;
  // The job's hosts, with the chief's first.
  std::vector<Host> hosts;
};

}  // namespace convoy
