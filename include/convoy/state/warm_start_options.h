// Says which tensors a warm start fills, and reports what it did. For the functions that take
// these, include convoy/session_manager/warm_start.h.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "convoy/core/tensor.h"

namespace convoy {

// By default every tensor is filled from the one of the same name. With
//
//   {.into = "model/", .source_prefix = "backbone.", .skip = {"head."}}
//
// "model/stem.weight" is filled from "backbone.stem.weight", and "model/head.bias" stays as it is.
// A `name` below is that of the tensor to fill, without `into`: "stem.weight".
struct WarmStartOptions {
  // Fills only the tensors whose names start with this.
  std::string into;
  // What comes before each name in the source.
  std::string source_prefix;
  // Leaves the tensors whose names start with one of these as they are.
  std::vector<std::string> skip;
  // For a source with other names. Returns the one there, without `source_prefix`, or nothing to
  // skip the tensor.
  std::function<std::optional<std::string>(const std::string& name)> source_name;
  // Whether a tensor that the source lacks stays as it is, instead of being an error.
  bool allow_missing = false;

  // Fills `to` from `from`, for a source with other dtypes or layouts.
  // Default: a copy, which needs equal shapes, and converts only among F16, BF16, F32 and F64.
  std::function<absl::Status(const std::string& name, const ConstTensorView& from,
                             const TensorView& to)>
      convert;
};

struct WarmStartReport {
  std::vector<std::string> loaded;   // By their full names, with `into`.
  std::vector<std::string> missing;  // Likewise: wanted, but not in the source.
  std::vector<std::string> unused;   // By their names in the source.

  // The three counts, and the first few missing and unused names.
  std::string ToString() const;
};

}  // namespace convoy
