#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// InvalidArgument unless gradients can be clipped to it.
absl::Status CheckMaxNorm(double max_norm);

// Finds the joint norm of gradients from the ranks' slices of them. It scales nothing: the update
// does, as it reads them. On a GPU the norm stays there, so the host does not wait.
class GradientClip {
 public:
  // `place` is where the gradients will lie, on any stream.
  static absl::StatusOr<GradientClip> Create(Job& job, double max_norm, std::optional<OnGpu> place);

  // Every rank calls these in this order, with Add for each of its slices. On a GPU, `place` has
  // their stream. Finish logs the norm.
  absl::Status Begin(std::optional<OnGpu> place);
  absl::Status Add(const Memory& slice);
  absl::Status Finish(Step& step);

  double max_norm() const { return max_norm_; }
  const double* squared_norm() const { return sums_.get(); }  // Where the gradients lie.

 private:
  GradientClip(Job& job, double max_norm) : job_(&job), max_norm_(max_norm) {}

  Job* job_;
  double max_norm_;
  std::shared_ptr<double> sums_;  // The total, and on a GPU the partial sums behind it.
  std::optional<OnGpu> place_;
};

}  // namespace convoy
