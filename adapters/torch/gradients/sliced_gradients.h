#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// The gradients of a model whose optimizer is sharded, from the backward pass until the update.
// Each is contiguous, and only this rank's slice of it is the ranks' mean. Which ones there are is
// the same on all ranks.
//
// Meanwhile a parameter's grad() is a stand-in: one NaN, expanded. So code that reads it or writes
// to it fails, rather than going quietly wrong, and a zero_grad() can be seen and obeyed.
class SlicedGradients {
 public:
  // `parameters` has no tensor twice, and must outlive this.
  SlicedGradients(Job& job, const NamedTensors& parameters);

  // Before the parameter's grad() is used: takes the stand-in away. It throws if that was changed.
  void Uncover(size_t index);
  // After autograd has written the parameter's grad(), which may now hide a sum.
  void NoteOwnGradient(size_t index);
  // Multiplies the gradients that this rank has accumulated. The sums follow with the next pass.
  void Scale(double factor);
  // Every rank calls these after a pass. The first drops the sums that any rank has zeroed, since
  // one without samples may have skipped that, and scales the others by the mean of the ranks'
  // factors. The second adds the pass's gradient, unless that is undefined, and leaves a stand-in
  // for the sum.
  absl::Status AgreeOnSums(double weight);
  void Add(size_t index, at::Tensor gradient, bool finite);
  void Drop();

  // Every rank calls these for an update, in this order. The first checks what no pass has: sums,
  // and restored ones. The second is optional, and gives all ranks the others' slices.
  absl::StatusOr<bool> UncoverAndCheck(Step& step);
  absl::Status MakeWhole() const;
  void MoveIntoParameters();

  // Also saves the gradients that this rank has accumulated since.
  void Save(StateWriter& writer, const std::function<bool(const at::Tensor&)>& leaves_out) const;
  void Restore(size_t index, const at::Tensor& whole);

 private:
  // A tensor that a parameter's grad() has been left as.
  struct Shown {
    // By its memory, since Module::zero_grad replaces it with a detached one.
    bool Is(const at::Tensor& seen) const;

    at::Tensor tensor;
    int64_t version = 0;
  };

  struct Entry {
    bool IsStandInIntact() const;

    at::Tensor gradient;  // Undefined if there is none.
    at::Tensor nan;       // The stand-in's one element.
    Shown stand_in;
    Shown own;  // What this rank has accumulated since `gradient`.
  };

  void Cover(size_t index);
  bool IsCovered(size_t index) const;
  bool WasZeroed(size_t index) const;

  Job& job_;
  const NamedTensors& parameters_;
  std::vector<Entry> entries_;
  bool has_sums_ = false;  // Zeroed or not, so that it is the same on all ranks.
  bool unchecked_ = false;
  double sums_factor_ = 1;  // This rank's, since the last pass.
};

}  // namespace convoy
