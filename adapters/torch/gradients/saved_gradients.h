// Saves and restores gradients. A checkpoint has them only if the program accumulates gradients
// across steps.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// A rank that saves gradients of its own also saves the number of ranks under this name.
inline constexpr const char* kOwnGradientRanksName = "own_grad/ranks";

inline std::string AveragedGradientName(const std::string& parameter) {
  return parameter + "/grad";
}

// Saves the gradients that are defined. `replicated` means that they have been averaged, and can be
// restored on any number of ranks. Otherwise each rank saves its own.
inline void SaveGradients(StateWriter& writer, const NamedTensors& parameters, bool replicated,
                          int ranks) {
  bool has_own = false;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.grad().defined()) continue;
    if (replicated) {
      WriteTensor(writer, AveragedGradientName(name), parameter.grad());
    } else {
      writer.WritePerRank(name + "/own_grad", ViewOf(parameter.grad().contiguous()));
      has_own = true;
    }
  }
  if (has_own) writer.WritePerRank(kOwnGradientRanksName, ranks);
}

// Restores this rank's own gradients into the parameters, and returns the averaged gradients, one
// for each parameter. A parameter without a saved gradient gets an undefined tensor, and so does
// one whose index `skips` accepts.
inline absl::StatusOr<std::vector<at::Tensor>> RestoreGradients(
    StateReader& reader, const NamedTensors& parameters, int ranks,
    const std::function<bool(size_t)>& skips) {
  int saved_ranks = ranks;
  if (reader.Find(kOwnGradientRanksName)) reader.Read(kOwnGradientRanksName, saved_ranks);
  if (saved_ranks != ranks) {
    return absl::FailedPreconditionError(
        absl::StrFormat("It was saved while each of %d ranks was accumulating gradients of its "
                        "own, so it cannot go "
                        "on with %d. Resume on %d ranks, and stop after a step that calls Update.",
                        saved_ranks, ranks, saved_ranks));
  }
  std::vector<at::Tensor> averaged;
  for (const auto& [name, parameter] : parameters) {
    if (skips(averaged.size())) {
      averaged.emplace_back();
      continue;
    }
    parameter.mutable_grad() = ReadNewTensor(reader, name + "/own_grad", parameter);
    averaged.push_back(ReadNewTensor(reader, AveragedGradientName(name), parameter));
  }
  return averaged;
}

}  // namespace convoy
