// A module's parameters and buffers, under the names that PyTorch's state_dict gives them.
#pragma once

#include <filesystem>
#include <string>

#include "convoy/session_manager/scaffold.h"
#include "convoy/session_manager/warm_start.h"

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace convoy {

// Puts a module that no DataParallel has into the checkpoint, such as a target network or a
// teacher. Ranks start from the chief's, and must change it alike. It keeps its tensors.
void AddModule(Scaffold& scaffold, std::string name, const torch::nn::Module& module);

// These two need no job, and involve no other rank.

// Writes a safetensors file, which appears whole or not at all. One rank is enough.
absl::Status SaveWeights(const torch::nn::Module& module, const std::filesystem::path& path);

// Fills the module from whatever OpenTensorSource opens, as WarmStart does, and after an error
// leaves it as it was. For a convoy run, give `{.source_prefix = "model/"}`.
absl::StatusOr<WarmStartReport> LoadWeights(torch::nn::Module& module,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options = {});

}  // namespace convoy
