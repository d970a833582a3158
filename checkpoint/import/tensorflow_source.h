// Opens a TensorFlow checkpoint as a TensorSource.
#pragma once

#include <filesystem>
#include <memory>

#include "convoy/checkpoint/tensor_source.h"
#include "core/internal/file_system.h"

namespace convoy {

// Opens PREFIX.index, and checks that the data files beside it exist and are long enough. The
// source's step is the value of the variable `global_step`, if there is one.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenTensorFlowCheckpoint(
    std::shared_ptr<FileSystem> files, const std::filesystem::path& prefix);

}  // namespace convoy
