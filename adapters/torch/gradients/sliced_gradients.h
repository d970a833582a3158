// Holds the gradients of a model whose optimizer is sharded, from the backward pass to the update.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// For each parameter, this keeps the sum of the averaged gradients of all passes since the last
// update. A sum is contiguous and has the parameter's shape, but only this rank's slice of it holds
// the mean over the ranks. The same parameters have a sum on all ranks.
//
// Meanwhile the parameter's grad() is covered by a stand-in: a single NaN, expanded to its shape.
// Code that reads or writes the stand-in fails, rather than going quietly wrong, and a zero_grad()
// can be detected and obeyed.
class SlicedGradients {
 public:
  // With kSlice, a sum or a gradient is only this rank's slice, and has one dimension.
  enum class Kept : uint8_t { kWhole, kSlice };

  // `parameters` must list no tensor twice, and must outlive this object.
  SlicedGradients(Job& job, const NamedTensors& parameters, Kept kept = Kept::kWhole);

  // Removes the stand-in, so that the parameter's grad() can be used. Drops the sum if the program
  // has zeroed the gradient, and throws if it has changed the gradient in another way.
  void Uncover(size_t index);
  // Call it after autograd has written the parameter's grad(), which then covers any sum in place
  // of the stand-in.
  void NoteOwnGradient(size_t index);
  // Multiplies the gradients that this rank has accumulated locally. The sums are scaled later, by
  // AgreeOnSums.
  void Scale(double factor);
  // Every rank calls this after a pass, before Add. It drops each sum that any rank has zeroed,
  // since a rank without samples may have skipped its zero_grad(). It scales the other sums by the
  // mean of the ranks' Scale factors.
  absl::Status AgreeOnSums(double weight);
  // Adds the pass's gradient, if it is defined, to the sum, and covers the sum with a stand-in.
  void Add(size_t index, at::Tensor gradient, bool finite);
  void Drop();

  // Puts the sums into the parameters' grad(), for an update. Returns whether they hold values that
  // no pass has found finite, as sums of several passes and restored gradients do.
  absl::StatusOr<bool> MoveIntoParameters();

  // Saves the sums, and the gradients that this rank has accumulated locally since the last
  // averaging. Skips the parameters for which `leaves_out` returns true.
  void Save(StateWriter& writer, const std::function<bool(const at::Tensor&)>& leaves_out) const;
  void Restore(size_t index, const at::Tensor& whole);

 private:
  // The tensor that was last left in a parameter's grad(), and its version at that time.
  struct Shown {
    // Compares by memory, since Module::zero_grad replaces a gradient with a detached alias.
    bool Is(const at::Tensor& seen) const;

    at::Tensor tensor;
    int64_t version = 0;
  };

  struct Entry {
    bool IsStandInIntact() const;

    at::Tensor gradient;  // The sum, or undefined if there is none.
    at::Tensor nan;       // The stand-in's one element.
    Shown stand_in;
    Shown own;  // What this rank has accumulated locally since the last averaging.
  };

  at::Tensor SliceOf(const at::Tensor& sum) const;
  void Cover(size_t index);
  bool IsCovered(size_t index) const;
  bool WasZeroed(size_t index) const;

  Job& job_;
  const NamedTensors& parameters_;
  const Kept kept_;
  std::vector<Entry> entries_;
  bool has_sums_ = false;  // Stays true when a sum is zeroed, so that it is the same on all ranks.
  bool unchecked_ = false;
  double sums_factor_ = 1;  // The product of this rank's Scale factors since the last pass.
};

}  // namespace convoy
