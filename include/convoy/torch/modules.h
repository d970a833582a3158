// Saves and loads a module's parameters and buffers, in checkpoints or in weight files. They have
// the names that PyTorch's state_dict gives them.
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

struct ModelTensors;

// Saves a module that belongs to no DataParallel in every checkpoint, such as a target network or a
// teacher. Evaluations treat it as they treat a DataParallel's model. Ranks start from the chief's
// weights. Every rank calls it. The module must outlive the scaffold's sessions.
void AddModule(Scaffold& scaffold, const std::string& name, const torch::nn::Module& module);
// Saves a TorchScript module in every checkpoint, as the other overload does.
void AddModule(Scaffold& scaffold, const std::string& name, const torch::jit::Module& module);

// Options of SaveWeights.
struct SaveWeightsOptions {
  // Whether a parameter that was trained with DataParallelOptions::average_decay is written as its
  // moving average, which is what evaluations have scored. A parameter that the program has changed
  // since then is always written as it is.
  bool averaged = true;
};

// Writes the module's weights to a safetensors file, atomically. It needs no job and involves no
// other rank, so one rank is enough. Tied weights are written under each of their names.
//
// If the module has sharded Blocks, every rank calls it. The chief then writes the file, one tensor
// at a time.
absl::Status SaveWeights(const torch::nn::Module& module, const std::filesystem::path& path,
                         const SaveWeightsOptions& options = {});
// Writes the parameters and buffers of a TorchScript module, as the first overload does.
absl::Status SaveWeights(const torch::jit::Module& module, const std::filesystem::path& path,
                         const SaveWeightsOptions& options = {});
// Writes a model that is given as named tensors, as the first overload does.
absl::Status SaveWeights(const ModelTensors& model, const std::filesystem::path& path,
                         const SaveWeightsOptions& options = {});

// Fills the module from anything that OpenTensorSource can open, by the rules of WarmStart. After
// an error the module is unchanged. For a convoy run, pass `{.source_prefix = "model/"}`. It needs
// no job, and involves no other rank. If the module has sharded Blocks, every rank calls it, and
// keeps its own slices.
absl::StatusOr<WarmStartReport> LoadWeights(torch::nn::Module& module,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options = {});
// Fills the parameters and buffers of a TorchScript module, as the first overload does.
absl::StatusOr<WarmStartReport> LoadWeights(torch::jit::Module& module,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options = {});
// Fills the tensors that `model` names, in place, as the first overload does.
absl::StatusOr<WarmStartReport> LoadWeights(const ModelTensors& model,
                                            const std::filesystem::path& path,
                                            const WarmStartOptions& options = {});

}  // namespace convoy
