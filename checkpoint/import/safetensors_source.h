// Opens a single safetensors file as a TensorSource.
#pragma once

#include <filesystem>
#include <memory>

#include "convoy/checkpoint/tensor_source.h"

namespace convoy {

absl::StatusOr<std::unique_ptr<TensorSource>> OpenSafetensors(const std::filesystem::path& path);

}  // namespace convoy
