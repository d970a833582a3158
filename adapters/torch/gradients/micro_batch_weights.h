// Makes micro-batches of different sizes add up to the mean over all their samples.
#pragma once

#include <cstdint>

#include "convoy/session_manager/state.h"
#include "convoy/session_manager/step.h"

namespace convoy {

// A micro-batch is what follows a call of Step::set_samples. With k of them since the last update,
// a plain loop holds the sum of their k gradients, having divided each loss by k. This scales them
// so that a rank holds k times their mean by samples, which is the same if their sizes are equal.
// The mean over the ranks, weighted by all those samples, is then right too. Since an average that
// has replaced the rank's own gradients keeps their weight, that holds after any number of passes,
// and takes no message of its own.
class MicroBatchWeights {
 public:
  void BeginStep();

  // Counts the micro-batches that have begun since the last call. Without a backward pass only
  // empty ones count, which need none. Returns the factor for the gradients that the rank holds.
  double Advance(const Step& step, bool has_pass);
  // Passes over them, since they were another model's.
  void IgnoreIfIdle(const Step& step);

  // The factor for the current micro-batch's gradients. If it is 0 they may be NaN.
  double incoming_factor() const { return incoming_factor_; }
  // The rank's weight in the mean.
  double weight(const Step& step) const { return batches_ > 0 ? samples_ : step.samples(); }

  // Gives a step that had several micro-batches their total, by which its loss is weighted.
  void EndStep(Step& step) const;

  // For when the gradients are dropped.
  void Forget();

  void Save(StateWriter& writer, int ranks) const;
  void Restore(StateReader& reader, int ranks);

 private:
  double Add(double samples);

  // Since the last update.
  double batches_ = 0;
  double samples_ = 0;
  double incoming_factor_ = 1;

  // In the current step.
  Step::Weighings seen_;
  bool has_joined_batches_ = false;
  double samples_in_step_ = 0;
};

}  // namespace convoy
