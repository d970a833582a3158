// The options and the report of a warm start, which loads pretrained weights into a new run. The
// functions that use them are in convoy/session_manager/warm_start.h.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "convoy/core/tensor.h"

namespace convoy {

// Which tensors a warm start fills, and from where. By default every tensor is filled from the
// source's tensor of the same name. With
//
//   {.into = "model/", .source_prefix = "backbone.", .skip = {"head."}}
//
// "model/stem.weight" is filled from "backbone.stem.weight", and "model/head.bias" is unchanged.
struct WarmStartOptions {
  // Only tensors whose names start with this prefix are filled. The other options see the names
  // without it, such as "stem.weight" for "model/stem.weight".
  std::string into;
  // The prefix that is put before each name to look it up in the source.
  std::string source_prefix;
  // Tensors whose names, without `into`, start with one of these prefixes are left unchanged.
  std::vector<std::string> skip;
  // Renames tensors. It gets a tensor's name without `into`, and returns its name in the source
  // without `source_prefix`, or std::nullopt to leave the tensor unchanged.
  std::function<std::optional<std::string>(const std::string& name)> source_name;
  // Whether a tensor that the source lacks is left unchanged, instead of being an error.
  bool allow_missing = false;

  // Fills `to` from the source's tensor `from`, for a source with other dtypes or layouts. `name`
  // is the name of `to` without `into`. The default is a copy, which needs equal shapes and
  // converts only among F16, BF16, F32 and F64.
  std::function<absl::Status(const std::string& name, const ConstTensorView& from,
                             const TensorView& to)>
      convert;
};

// What a warm start did with each tensor.
struct WarmStartReport {
  // The full names, including `into`, of the tensors that were filled.
  std::vector<std::string> loaded;
  // The full names of the tensors that should have been filled, but are not in the source.
  std::vector<std::string> missing;
  // The names in the source of the tensors that were not read.
  std::vector<std::string> unused;

  // A summary for the log: the three counts, and the first few missing and unused names.
  std::string ToString() const;
};

}  // namespace convoy
