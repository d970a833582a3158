// Starting a run from weights that something else saved.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/checkpoint/tensor_source.h"
#include "convoy/core/tensor.h"

namespace convoy {

class Scaffold;
class Session;

struct WarmStartOptions {
  // Fills only the tensors whose names start with this, such as "model/".
  std::string prefix;

  // Given a tensor's name without the prefix, returns its name in the source, or nothing to leave
  // the tensor as it is. Default: that same name.
  std::function<std::optional<std::string>(const std::string& name)> rename;

  // Fills `to` from `from`, for a source with other dtypes or layouts; `name` is as for `rename`.
  // Default: a copy, which needs equal shapes, and converts only among F16, BF16, F32 and F64.
  std::function<absl::Status(const std::string& name, const ConstTensorView& from,
                             const TensorView& to)>
      convert;
};

struct WarmStartReport {
  std::vector<std::string> loaded;   // By their full names in the scaffold.
  std::vector<std::string> missing;  // Likewise: wanted, but not in the source.
  std::vector<std::string> unused;   // By their names in the source.

  // The three counts, and the first few missing and unused names.
  std::string ToString() const;
};

// Loads `source` into the replicated tensors of the scaffold's states, and logs the report. Call it
// from the init function: it involves no other rank, and the chief's state reaches them afterwards.
//
// Fails, with no state changed, if no name matches, or if a tensor that matches is damaged, is
// sharded, or cannot be converted. It works through every State's Save and Restore, so it
// fills only tensors that exist by now. Per-rank tensors stay as they are.
absl::StatusOr<WarmStartReport> WarmStart(Scaffold& scaffold, TensorSource& source,
                                          const WarmStartOptions& options = {});

// An init function that opens `path` with OpenTensorSource, and calls WarmStart:
//
//   scaffold.startup().init_fn = WarmStartFrom("pretrained.safetensors", {.prefix = "model/"});
//
// A run that resumes does not need the file.
std::function<absl::Status(Scaffold&, Session&)> WarmStartFrom(std::filesystem::path path,
                                                               WarmStartOptions options = {});

}  // namespace convoy
