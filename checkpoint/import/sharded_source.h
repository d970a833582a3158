// Opens the safetensors files that an index lists, such as model.safetensors.index.json, as one
// TensorSource.
#pragma once

#include <filesystem>
#include <memory>

#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

// Returns DataLoss if a shard is missing, or lacks a tensor that the index puts in it.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenShards(FileSystem& storage,
                                                         const std::filesystem::path& index);

}  // namespace convoy
