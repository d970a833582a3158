// Reads what a source says about a model besides its tensors, for an export into a folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

struct ModelDescription {
  std::optional<std::string> config;  // The text of Hugging Face's config.json.
  // The groups of names that share one tensor. transformers stores the first name of each.
  std::vector<std::vector<std::string>> tied;
};

// Describes the model whose tensors are under `prefixes`, of which the last that says anything
// counts. A checkpoint of an exported model has both parts, and a Hugging Face folder has a config.
absl::StatusOr<ModelDescription> DescribeModel(TensorSource& source, FileSystem& files,
                                               const std::vector<std::string>& prefixes);

}  // namespace convoy
