// Averages one model's gradients over the parts of a step. collectives/internal/part_tree.h
// explains the order of the additions.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "collectives/internal/part_tree.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// It serves one loop over the parts. Only Finish involves other ranks.
class PartGradients {
 public:
  // `parameters` must outlive this object. 32-bit gradients are kept and sent as `wire_dtype`.
  PartGradients(Communicator& ranks, const NamedTensors& parameters, int parts,
                std::optional<DType> wire_dtype)
      : ranks_(ranks), parameters_(parameters), wire_dtype_(wire_dtype), stack_(parts) {}

  // Adds this rank's next part. `gradients` has an entry for each parameter, which is undefined if
  // the part has not used it. They are overwritten, so nothing else may use their memory.
  absl::Status Add(int part, double weight, std::vector<at::Tensor> gradients);
  // Adds the next node of the tree, whose gradients are as OnWire returns them, or slices of such.
  absl::Status AddNode(const PartStack::Node& node, std::vector<at::Tensor> gradients);
  // Returns a parameter's gradient as the tree takes it: row-major, and in the dtype that travels.
  absl::StatusOr<at::Tensor> OnWire(size_t index, at::Tensor gradient) const;
  // Returns what stands in the tree for a gradient that a rank lacks.
  at::Tensor Nothing(size_t index) const;
  // Returns the gradients of the first node, which is the root if this rank has added all nodes.
  std::vector<at::Tensor> TakeRoot();

  // Whether any of this rank's parts that count has used the parameter.
  bool Has(size_t index) const;

  // Returns the means, which are row-major, of the parameters that are flagged in `used`. Every
  // rank calls it, with the same plan and flags. Without `whole`, only this rank's slices hold the
  // means.
  absl::StatusOr<std::vector<at::Tensor>> Finish(const PartPlan& plan,
                                                 std::span<const std::byte> used, bool whole);

 private:
  at::ScalarType DTypeOnWire(const at::Tensor& parameter) const;
  absl::Status MergeLastTwo();

  Communicator& ranks_;
  const NamedTensors& parameters_;
  const std::optional<DType> wire_dtype_;
  PartStack stack_;
  std::vector<std::vector<at::Tensor>> values_;  // The gradients of each node of `stack_`.
};

}  // namespace convoy
