// Writes the tensors that `convoy export` has chosen as a folder that Hugging Face's
// from_pretrained opens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "cli/export_file.h"
#include "convoy/checkpoint/tensor_source.h"

namespace convoy {

// Replaces the weights in `folder`, and its config.json if there is a `config`. Either all of them
// change or none does. A shard has at most `shard_bytes` of tensors, unless it has only one tensor.
// It refuses the source's own folder, that of a checkpoint, and one whose config.json would be left
// beside weights that it was not written for.
absl::Status ExportFolder(TensorSource& source, const ExportedNames& names,
                          const std::optional<std::string>& config, uint64_t shard_bytes,
                          const std::filesystem::path& folder);

}  // namespace convoy
