#include "adapters/torch/gradients/micro_batch_weights.h"

#include <array>

namespace convoy {
namespace {

constexpr const char* kMicroBatchesName = "own_grad/micro_batches";

}  // namespace

void MicroBatchWeights::BeginStep() {
  seen_ = {};
  has_joined_batches_ = false;
  samples_in_step_ = 0;
}

double MicroBatchWeights::Advance(const Step& step, bool has_pass) {
  const Step::Weighings& weighings = step.weighings();
  if (weighings.all == 0) {
    if (has_pass) Forget();
    return 1;
  }
  double factor = 1;
  for (; seen_.empty < weighings.empty; ++seen_.empty) factor *= Add(0);
  if (!has_pass) return factor;
  if (batches_ == 0 || (seen_.all != weighings.all && step.samples() > 0)) {
    factor *= Add(step.samples());
  }
  seen_.all = weighings.all;
  return factor;
}

double MicroBatchWeights::Add(double samples) {
  const double total = samples_ + samples;
  const double held =
      batches_ > 0 && total > 0 ? (batches_ + 1) * samples_ / (batches_ * total) : 1;
  incoming_factor_ = samples > 0 ? (batches_ + 1) * samples / total : 0;
  has_joined_batches_ |= batches_ > 0;
  ++batches_;
  samples_ = total;
  samples_in_step_ += samples;
  return held;
}

void MicroBatchWeights::IgnoreIfIdle(const Step& step) {
  if (batches_ == 0) seen_ = step.weighings();
}

void MicroBatchWeights::EndStep(Step& step) const {
  if (has_joined_batches_) step.set_samples(samples_in_step_);
}

void MicroBatchWeights::Forget() {
  batches_ = samples_ = 0;
  incoming_factor_ = 1;
}

void MicroBatchWeights::Save(StateWriter& writer, int ranks) const {
  const std::array<double, 3> saved = {batches_, samples_, static_cast<double>(ranks)};
  if (batches_ > 0) writer.WritePerRank(kMicroBatchesName, saved);
}

// If the number of ranks has changed, the saved gradients count as part of the next micro-batch.
void MicroBatchWeights::Restore(StateReader& reader, int ranks) {
  Forget();
  std::array<double, 3> saved{};
  if (!reader.Find(kMicroBatchesName) || !reader.Read(kMicroBatchesName, saved)) return;
  if (saved[2] != ranks) return;
  batches_ = saved[0];
  samples_ = saved[1];
}

}  // namespace convoy
