#include "convoy/input/sampler.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "input/permutation.h"
#include "input/resume_warnings.h"
#include "input/share.h"
#include "session_manager/internal/parts.h"

namespace convoy {

class Sampler::Position final : public State, public StepListener {
 public:
  Position(const Scaffold& scaffold, SamplerOptions options)
      : job_(scaffold.job()),
        has_parts_(scaffold.parts() > 0),
        shares_(OwnShares::Of(scaffold.parts(), job_.rank(), job_.size())),
        options_(std::move(options)),
        seed_(options_.seed) {}

  const SamplerOptions& options() const { return options_; }
  int64_t epoch() const { return next_.epoch; }

  std::span<const int64_t> Batch(Step& step) {
    if (std::exchange(last_op_, step.ops_begun()) != step.ops_begun()) taken_by_op_ = 0;
    size_t batch = taken_by_op_;
    int own_share = 0;
    if (has_parts_) {
      const PartTurns::Turn turn = turns_.Next(step, options_.name).value();
      if (turn.begins_loop) taken_before_loop_ = taken_by_op_;
      batch = taken_before_loop_ + turn.batch;
      own_share = step.record().parts.current.value() - shares_.own.first;
    }
    taken_by_op_ = std::max(taken_by_op_, batch + 1);

    if (drawn_ == 0) {
      after_drawn_ = next_;
      const int64_t to_skip = step.batches_to_skip() * batches_per_step_;
      for (int64_t i = 0; i < to_skip; ++i) after_drawn_ = After(after_drawn_);
    }
    if (batch == drawn_) {
      if (drawn_ == batches_.size()) batches_.emplace_back();
      Draw(after_drawn_, batches_[drawn_++]);
      after_drawn_ = After(after_drawn_);
    }
    const Share share = shares_.At(own_share, options_.global_batch);
    const int64_t start = share.first - shares_.At(0, options_.global_batch).first;
    const std::span indices = std::span(batches_[batch]).subspan(start, share.size);
    step.OfferSamples(static_cast<double>(indices.size()));
    return indices;
  }

  void StepEnds(bool completed) noexcept override {
    if (drawn_ > 0 && completed) {
      next_ = after_drawn_;
      batches_per_step_ = static_cast<int64_t>(drawn_);
    }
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

  void Draw(Place place, std::vector<int64_t>& indices) const {
    const int64_t first = shares_.At(0, options_.global_batch).first;
    const Share last = shares_.At(shares_.own.size() - 1, options_.global_batch);
    int64_t position = place.offset + first;
    indices.resize(last.first + last.size - first);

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
  const bool has_parts_;
  const OwnShares shares_;
  const SamplerOptions options_;
  uint64_t seed_;
  Place next_;
  // How many batches the last step took. A rollback skips this many for each step that it leaves
  // out.
  int64_t batches_per_step_ = 1;

  // The batches of the current step, and how far it has got. Later steps reuse the batches' memory.
  std::vector<std::vector<int64_t>> batches_;
  size_t drawn_ = 0;
  Place after_drawn_;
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
