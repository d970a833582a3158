#include "convoy/input/sampler.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "convoy/input/permutation.h"
#include "input/resume_warnings.h"
#include "input/share.h"
#include "session_manager/internal/parts.h"

namespace convoy {

class Sampler::Position final : public State, public StepListener {
 public:
  Position(const Scaffold& scaffold, SamplerOptions options)
      : job_(scaffold.job()),
        parts_(scaffold.parts()),
        options_(std::move(options)),
        seed_(options_.seed) {}

  const SamplerOptions& options() const { return options_; }
  int64_t epoch() const { return next_.epoch; }

  std::span<const int64_t> Batch(Step& step) {
    if (std::exchange(last_op_, step.ops_begun()) != step.ops_begun()) taken_by_op_ = 0;
    size_t batch = taken_by_op_;
    Share share = Share::Of(options_.global_batch, job_.rank(), job_.size());
    if (parts_ > 0) {
      const PartTurns::Turn turn = turns_.Next(step, options_.name).value();
      if (turn.begins_loop) taken_before_loop_ = taken_by_op_;
      batch = taken_before_loop_ + turn.batch;
      share = Share::Of(options_.global_batch, step.record().parts.current.value(), parts_);
    }
    taken_by_op_ = std::max(taken_by_op_, batch + 1);

    if (places_.empty()) {
      Place place = next_;
      const int64_t to_skip = step.batches_to_skip() * batches_per_step_;
      for (int64_t i = 0; i < to_skip; ++i) place = After(place);
      places_.push_back(place);
    }
    if (batch == places_.size()) places_.push_back(After(places_.back()));
    if (drawn_ == shares_.size()) shares_.emplace_back();
    std::vector<int64_t>& indices = shares_[drawn_++];
    Draw(places_[batch], share, indices);
    step.OfferSamples(static_cast<double>(indices.size()));
    return indices;
  }

  void StepEnds(bool completed) noexcept override {
    if (!places_.empty() && completed) {
      next_ = After(places_.back());
      batches_per_step_ = std::ssize(places_);
    }
    places_.clear();
    drawn_ = taken_by_op_ = 0;
    turns_.EndStep();
  }

  absl::Status Save(StateWriter& writer) const override {
    writer.Write("epoch", next_.epoch);
    writer.Write("offset", next_.offset);
    writer.Write("seed", seed_);
    writer.Write("size", options_.size);
    writer.Write("global_batch", options_.global_batch);
    writer.Write("batches_per_step", batches_per_step_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    int64_t saved_size = options_.size;
    int64_t saved_batch = options_.global_batch;
    reader.Read("epoch", next_.epoch);
    reader.Read("offset", next_.offset);
    reader.Read("seed", seed_);
    reader.Read("size", saved_size);
    reader.Read("global_batch", saved_batch);
    batches_per_step_ = 1;
    if (reader.Find("batches_per_step")) reader.Read("batches_per_step", batches_per_step_);
    if (next_.epoch < 0 || next_.offset < 0)
      return absl::DataLossError("Its saved position is negative.");
    if (seed_ != options_.seed) Warn(KeepsItsSeed(seed_, options_.seed));
    if (saved_batch != options_.global_batch) {
      Warn(HasAnotherBatch(saved_batch, options_.global_batch));
    }
    if (saved_size != options_.size && next_.offset > 0) {
      Warn(absl::StrFormat("was saved with %d samples and now has %d, so a new epoch begins.",
                           saved_size, options_.size));
      next_.offset = options_.size;
    }
    next_ = InNextEpochIfShort(next_);
    return absl::OkStatus();
  }

 private:
  struct Place {
    int64_t epoch = 0;
    int64_t offset = 0;  // Where a global batch begins in the epoch's order.
  };

  void Draw(Place place, Share share, std::vector<int64_t>& indices) const {
    int64_t position = place.offset + share.first;
    indices.resize(share.size);

    const Permutation order(options_.size, seed_, place.epoch);
    for (int64_t& index : indices) {
      index = options_.shuffle ? static_cast<int64_t>(order[position]) : position;
      ++position;
    }
  }

  Place After(Place place) const {
    return InNextEpochIfShort({place.epoch, place.offset + options_.global_batch});
  }

  Place InNextEpochIfShort(Place place) const {
    return place.offset <= options_.size - options_.global_batch ? place
                                                                 : Place{place.epoch + 1, 0};
  }

  void Warn(const std::string& what) const {
    if (job_.is_chief()) job_.log().Warning(absl::StrFormat("'%s' %s", options_.name, what));
  }

  const Job& job_;
  const int parts_;
  const SamplerOptions options_;
  uint64_t seed_;
  Place next_;
  // How many batches the last step took. A rollback skips this many for each step that it leaves
  // out.
  int64_t batches_per_step_ = 1;

  // The current step's batches, and the shares of them that it has drawn so far. Later steps reuse
  // the shares' memory.
  std::vector<Place> places_;
  std::vector<std::vector<int64_t>> shares_;
  size_t drawn_ = 0;
  int64_t last_op_ = 0;
  size_t taken_by_op_ = 0;
  PartTurns turns_;
  size_t taken_before_loop_ = 0;
};

absl::StatusOr<Sampler> Sampler::Create(Scaffold& scaffold, SamplerOptions options) {
  if (options.global_batch < 1 || options.global_batch > options.size) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A global batch of %d does not fit a data set of %d samples. Use one from 1 to that size.",
        options.global_batch, options.size));
  }
  if (options.global_batch < scaffold.parts()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "A global batch of %d cannot be cut into %d parts. Use a larger batch, or fewer parts.",
        options.global_batch, scaffold.parts()));
  }
  auto position = std::make_shared<Position>(scaffold, std::move(options));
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
