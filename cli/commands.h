// The subcommands of `convoy` that read a checkpoint or a file of records, and `audit`. Each is
// defined in the file of the same name. Those that launch a job are in launch/internal/launcher.h,
// and those that operate a run in cli/operate/commands.h. All of them print results to standard
// output and notes to standard error, and return either their exit code or an error for main to
// print.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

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
  bool best = false;
  std::string output;  // It names a folder if it ends with a slash.
  std::vector<std::string> only;
  std::optional<uint64_t> shard_bytes;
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
  // The numbers of ranks to run on. With several, the results must not depend on them.
  std::vector<int> ranks;
  std::vector<std::string> program;
};
absl::StatusOr<int> Audit(const AuditOptions& options);

}  // namespace convoy
