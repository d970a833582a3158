// Makes micro-batches of different sizes add up to the mean over all their samples.
#pragma once

#include <cstdint>

#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// Each call of Step::set_samples starts a micro-batch. After k micro-batches since the last update,
// a plain loop holds the sum of their k gradients, having divided each loss by k. This class scales
// the gradients so that a rank holds k times their mean weighted by samples, which equals that sum
// if the sizes are equal. The mean over the ranks, weighted by each rank's total samples, is then
// correct too.
//
// When an average replaces a rank's own gradients, it keeps their weight. So the result stays
// correct after any number of passes, and needs no extra communication.
class MicroBatchWeights {
 public:
  void BeginStep();

  // Counts the micro-batches that have begun since the last call, and returns the factor by which
  // to scale the gradients that the rank already holds. If `has_pass` is false, only empty
  // micro-batches count, since they need no backward pass.
  double Advance(const Step& step, bool has_pass);
  // If this model has no micro-batch yet, skips those begun so far: they belonged to another model.
  void IgnoreIfIdle(const Step& step);

  // The factor by which to scale the current micro-batch's gradients. If it is 0, discard them,
  // because they may be NaN.
  double incoming_factor() const { return incoming_factor_; }
  // How many micro-batches there have been since the last update, or 0 if they are not weighed.
  double batches() const { return batches_; }
  // This rank's weight in the mean over the ranks.
  double weight(const Step& step) const { return batches_ > 0 ? samples_ : step.samples(); }

  // If the step had several micro-batches, sets its samples to their total, which weights its loss.
  void EndStep(Step& step) const;

  // Call it when the gradients are dropped.
  void Forget();

  void Save(StateWriter& writer, int ranks) const;
  void Restore(StateReader& reader, int ranks);

 private:
  double Add(double samples);

  // These fields cover the time since the last update.
  double batches_ = 0;
  double samples_ = 0;
  double incoming_factor_ = 1;

  // These fields cover the current step.
  Step::Weighings seen_;
  bool has_joined_batches_ = false;
  double samples_in_step_ = 0;
};

}  // namespace convoy
