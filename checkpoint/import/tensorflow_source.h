#pragma once

#include <filesystem>
#include <memory>

#include "convoy/checkpoint/tensor_source.h"

namespace convoy {

// Opens PREFIX.index, and makes sure that the data files beside it are there and long enough. The
// step is the value of the variable `global_step`, if there is one.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenTensorFlowCheckpoint(
    const std::filesystem::path& prefix);

}  // namespace convoy
