// The subcommands of `convoy`, each in a file of its name. They print results to standard output
// and notes to standard error, and return their exit code, or an error for main to print.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace convoy {

struct InspectOptions {
  std::string source;
  std::optional<int64_t> step;
  bool json = false;
};
absl::StatusOr<int> Inspect(const InspectOptions& options);

struct VerifyOptions {
  std::string source;
  std::optional<int64_t> step;
};
absl::StatusOr<int> Verify(const VerifyOptions& options);

struct ExportOptions {
  std::string source;
  std::optional<int64_t> step;
  std::string output;
  std::vector<std::string> only;
};
absl::StatusOr<int> Export(const ExportOptions& options);

struct DiffOptions {
  std::string first;
  std::string second;
  std::optional<int64_t> step;
};
absl::StatusOr<int> Diff(const DiffOptions& options);

struct RecordsOptions {
  std::string file;
  bool sequence = false;
  bool skip_damaged = false;
};
absl::StatusOr<int> PrintRecords(const RecordsOptions& options);

struct AuditOptions {
  int ranks = 1;
  std::vector<std::string> program;
};
absl::StatusOr<int> Audit(const AuditOptions& options);

// Where and how processes are started.
struct LaunchOptions {
  std::string hosts;
  std::string hostfile;
  std::string mpirun;
  std::vector<std::string> mpirun_flags;
};

struct RunOptions {
  LaunchOptions launch;
  std::vector<std::string> program;
  std::string run_dir;
  std::optional<int> ranks;
  std::optional<int> min_ranks;
  std::optional<int> threads;
  int max_restarts = 3;
  absl::Duration backoff = absl::Seconds(1);
  std::optional<absl::Duration> host_timeout;
  // These override the environment.
  std::optional<absl::Duration> hang_timeout;
  std::optional<absl::Duration> startup_timeout;
  std::optional<absl::Duration> grace;
  std::optional<absl::Duration> time_limit;
  bool all_output = false;
};
absl::StatusOr<int> Run(const RunOptions& options);

struct StatusOptions {
  std::string run_dir;
  bool json = false;
};
absl::StatusOr<int> ShowStatus(const StatusOptions& options);

struct DoctorOptions {
  LaunchOptions launch;
  std::string run_dir = ".";
  absl::Duration timeout = absl::Seconds(20);
};
absl::StatusOr<int> Doctor(const DoctorOptions& options);

// Not for users: see agent.h.
struct AgentOptions {};
absl::StatusOr<int> Agent(const AgentOptions& options);

}  // namespace convoy
