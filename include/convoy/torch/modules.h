// A module's parameters and buffers, under the names that PyTorch's state_dict gives them.
#pragma once

#include <filesystem>
#include <string>

#include "convoy/session_manager/scaffold.h"
#include "convoy/session_manager/warm_start.h"

namespace torch::jit {
struct Module;
}  // namespace torch::jit

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace convoy {

// Puts a module that no DataParallel has into the checkpoint, such as a target network or a
// teacher, and treats it in an evaluation as a DataParallel treats its own. Ranks start from the
// chief's. Every rank calls it. The module must outlive the scaffold's sessions.
void AddModule(Scaffold& scaffold, const std::string& name, const torch::nn::Module& module);
void AddModule(Scaffold& scaffold, const std::string& name, const torch::jit::Module& module);

// These two need no job, and involve no other rank.

struct SaveWeightsOptions {
  // Whether a parameter that was trained with an average_decay is written as its average, which is
  // what evaluations have scored. One that the program has written to since is always left as it
  // is.
  bool averaged = true;
};

// Writes a safetensors file, which appears whole or not at all. One rank is enough.
absl::Status SaveWeights(const torch::nn::Module& module, const std::filesystem::path& path,
                         const SaveWeightsOptions& options = {});

// Fills the module from whatever OpenTensorSource opens, as WarmStart does, and after an error
// leaves it as it was. For a convoy run, give `{.source_prefix = "model/"}`.
absl::StatusOr<WarmStartReport> LoadWeights(torch::nn::Module& module,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options = {});

}  // namespace convoy
