#pragma once

#include <cstdint>
#include <optional>

#include "convoy/session_manager/job.h"
#include "convoy/session_manager/op.h"

namespace convoy {

// One run of a training op, which every rank makes. For the thread that runs the session.
class Step {
 public:
  Step(Job& job, int64_t number) : job_(&job), number_(number) {}

  // The global step once this one is done: 1 in the first.
  int64_t number() const { return number_; }

  Job& job() const { return *job_; }
  Communicator& communicator() const { return job_->communicator(); }

  // This rank's weight in the mean of the gradients: how many samples, or tokens, its loss is the
  // mean of. It is 1 until set, which a Sampler does. Set it before the backward pass.
  double samples() const { return samples_; }
  void set_samples(double samples) { samples_ = samples; }

  // Whether the averaged gradients were finite. Whoever averages them clears it, on every rank.
  bool gradients_finite() const { return gradients_finite_; }
  void MarkGradientsNotFinite() { gradients_finite_ = false; }

  // Once the step is done: the value of its first training op on this rank, if that is a scalar.
  std::optional<double> loss() const {
    return loss_op_ ? loss_op_.node()->to_scalar(loss_.get()) : std::nullopt;
  }

 private:
  friend class Session;

  Job* job_;
  int64_t number_;
  double samples_ = 1;
  bool gradients_finite_ = true;
  AnyOp loss_op_;
  detail::Value loss_;
};

// Told of every step, on the thread that runs the session.
class StepListener {
 public:
  virtual ~StepListener() = default;

  // Before any op. It may throw.
  virtual void StepBegins(Step& /*step*/) {}

  // After the ops. A step that is not `completed` failed or met the end of the input, and does not
  // count. The Step is not valid afterwards.
  virtual void StepEnds(bool /*completed*/) noexcept {}
};

}  // namespace convoy
