#include "convoy/input/sampler.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "input/permutation.h"

namespace convoy {

class Sampler::Position final : public State, public StepListener {
 public:
  Position(const Job& job, SamplerOptions options)
      : job_(job), options_(std::move(options)), seed_(options_.seed) {}

  const SamplerOptions& options() const { return options_; }
  int64_t epoch() const { return epoch_; }

  std::span<const int64_t> Batch(Step& step) {
    if (!std::exchange(drawn_, true)) Draw();
    step.set_samples(static_cast<double>(indices_.size()));
    return indices_;
  }

  void StepEnds(bool completed) noexcept override {
    if (std::exchange(drawn_, false) && completed) {
      offset_ += options_.global_batch;
      StartNextEpochIfShort();
    }
  }

  absl::Status Save(StateWriter& writer) const override {
    writer.Write("epoch", epoch_);
    writer.Write("offset", offset_);
    writer.Write("seed", seed_);
    writer.Write("size", options_.size);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    int64_t saved_size = options_.size;
    reader.Read("epoch", epoch_);
    reader.Read("offset", offset_);
    reader.Read("seed", seed_);
    reader.Read("size", saved_size);
    if (epoch_ < 0 || offset_ < 0) return absl::DataLossError("Its saved position is negative.");
    if (seed_ != options_.seed) {
      Warn(absl::StrFormat("keeps its saved seed, %d, and ignores the seed %d.", seed_,
                           options_.seed));
    }
    if (saved_size != options_.size && offset_ > 0) {
      Warn(absl::StrFormat("was saved with %d samples and now has %d, so a new epoch begins.",
                           saved_size, options_.size));
      offset_ = options_.size;
    }
    StartNextEpochIfShort();
    return absl::OkStatus();
  }

 private:
  void Draw() {
    const int64_t share = options_.global_batch / job_.size();
    const int64_t larger_shares = options_.global_batch % job_.size();
    const int64_t rank = job_.rank();
    int64_t position = offset_ + (rank * share) + std::min(rank, larger_shares);
    indices_.resize(share + (rank < larger_shares ? 1 : 0));

    const Permutation order(options_.size, seed_, epoch_);
    for (int64_t& index : indices_) {
      index = options_.shuffle ? static_cast<int64_t>(order[position]) : position;
      ++position;
    }
  }

  void StartNextEpochIfShort() {
    if (offset_ <= options_.size - options_.global_batch) return;
    ++epoch_;
    offset_ = 0;
  }

  void Warn(const std::string& what) const {
    if (job_.is_chief()) job_.log().Warning(absl::StrFormat("'%s' %s", options_.name, what));
  }

  const Job& job_;
  const SamplerOptions options_;
  uint64_t seed_;
  int64_t epoch_ = 0;
  int64_t offset_ = 0;  // Of the next global batch, in the epoch's order.
  bool drawn_ = false;  // In the current step.
  std::vector<int64_t> indices_;
};

absl::StatusOr<Sampler> Sampler::Create(Scaffold& scaffold, SamplerOptions options) {
  if (options.global_batch < 1 || options.global_batch > options.size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A global batch of %d does not fit a data set of %d samples. Use one from 1 to that size.",
        options.global_batch, options.size));
  }
  auto position = std::make_shared<Position>(scaffold.job(), std::move(options));
  scaffold.AddState(position->options().name, position);
  scaffold.AddStepListener(position);
  return Sampler(std::move(position));
}

Sampler::Sampler(std::shared_ptr<Position> position) : position_(std::move(position)) {}

std::span<const int64_t> Sampler::Batch(Step& step) { return position_->Batch(step); }

int64_t Sampler::steps_per_epoch() const {
  return position_->options().size / position_->options().global_batch;
}

int64_t Sampler::epoch() const { return position_->epoch(); }

}  // namespace convoy
