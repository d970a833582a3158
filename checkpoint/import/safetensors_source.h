// Opens a single safetensors file as a TensorSource.
#pragma once

#include <filesystem>
#include <memory>

#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

absl::StatusOr<std::unique_ptr<TensorSource>> OpenSafetensors(FileSystem& files,
                                                              const std::filesystem::path& path);

}  // namespace convoy
