// The subcommands of `convoy` that operate a run through its directory, from any host that sees it.
// None of them signals a process or opens a connection. They print and return as those of
// cli/commands.h do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace convoy {

struct StatusOptions {
  std::string run_dir;
  bool json = false;
  bool watch = false;
  absl::Duration interval = absl::Seconds(1);
  std::optional<std::string> metric;
};
absl::StatusOr<int> ShowStatus(const StatusOptions& options);

struct RequestOptions {
  std::string run_dir;
  absl::Duration timeout = absl::Minutes(10);
  bool now = false;  // Only a stop has this flag.
};
absl::StatusOr<int> RequestSave(const RequestOptions& options);
absl::StatusOr<int> RequestStop(const RequestOptions& options);

struct LogsOptions {
  std::string run_dir;
  std::optional<int> rank;
  bool all = false;
  std::optional<int64_t> tail;
  bool follow = false;
};
absl::StatusOr<int> ShowLogs(const LogsOptions& options);

struct CheckpointsOptions {
  std::string run_dir;
  bool json = false;
};
absl::StatusOr<int> ShowCheckpoints(const CheckpointsOptions& options);

struct RollbackOptions {
  std::string run_dir;
  std::optional<int64_t> step;
  bool best = false;
};
absl::StatusOr<int> RollBack(const RollbackOptions& options);

struct ForkOptions {
  std::string run_dir;
  std::string new_dir;
  std::optional<int64_t> step;
  bool best = false;
};
absl::StatusOr<int> Fork(const ForkOptions& options);

}  // namespace convoy
