// Clipping by the global norm, for gradients that are sharded over the ranks.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "collectives/internal/memory.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// Returns InvalidArgument unless `max_norm` is above 0.
absl::Status CheckMaxNorm(double max_norm);

// Computes the global norm of all gradients from the ranks' slices of them. It does not scale the
// gradients: the optimizer's update does that as it reads them. On a GPU the norm stays in device
// memory, so the host does not wait for it. Only the thread that runs the steps may use it.
class GradientClip {
 public:
  // `place` is the GPU that will hold the gradients, or nullopt for the host. Its stream does not
  // matter here. `job` must outlive the result.
  static absl::StatusOr<GradientClip> Create(Job& job, double max_norm, std::optional<OnGpu> place);

  // In each step, every rank calls Begin, then Add for each of its slices, and then Finish, which
  // sums over the ranks and logs the norm. On a GPU, `place` must have the gradients' stream.
  absl::Status Begin(std::optional<OnGpu> place);
  absl::Status Add(const Memory& slice);
  absl::Status Finish(Step& step);

  double max_norm() const { return max_norm_; }
  // Returns a pointer to the squared norm, which is on the same device as the gradients.
  const double* squared_norm() const { return sums_.get(); }

 private:
  GradientClip(Job& job, double max_norm) : job_(&job), max_norm_(max_norm) {}

  Job* job_;
  double max_norm_;
  std::shared_ptr<double> sums_;  // The total, followed on a GPU by the partial sums.
  std::optional<OnGpu> place_;
};

}  // namespace convoy
