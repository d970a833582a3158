// The subcommands of `convoy`, each in a file of its name. They print results to standard output
// and notes to standard error, and return their exit code, or an error for main to print.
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
  std::string output;
  std::string only;
};
absl::StatusOr<int> Export(const ExportOptions& options);

struct DiffOptions {
  std::string first;
  std::string second;
  std::optional<int64_t> step;
};
absl::StatusOr<int> Diff(const DiffOptions& options);

struct AuditOptions {
  int ranks = 1;
  std::vector<std::string> program;
};
absl::StatusOr<int> Audit(const AuditOptions& options);

}  // namespace convoy
