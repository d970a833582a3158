// Saves, restores and exports tensors among which are the parameters of sharded blocks.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "convoy/session_manager/scaffold.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// What this rank has of a tensor: the tensor itself, or the slice of a sharded block's parameter.
struct HeldTensor {
  static HeldTensor Of(const at::Tensor& tensor);

  void Write(StateWriter& writer, const std::string& name, const WriteOptions& options) const;

  at::Tensor values;
  std::optional<Shard> shard;  // It is set for a slice.
};

bool HasSlicedParameters(const NamedTensors& tensors);

// Gives the sliced ones among a model's parameters their names, and tells the scaffold of them.
void AddSlicedParameters(Scaffold& scaffold, const std::string& model,
                         const NamedTensors& parameters);

// Reads each of `tensors` that has a shard, and does what ReadTensorsInto does for the others.
void ReadHeldTensors(StateReader& reader,
                     const std::vector<std::pair<std::string, HeldTensor>>& tensors);

// Every rank calls it, with its slice of `parameter` or of a tensor like it, and gets the whole.
at::Tensor GatherLike(const at::Tensor& parameter, const at::Tensor& slice);

}  // namespace convoy
