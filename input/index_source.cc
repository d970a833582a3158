#include <algorithm>

#include "convoy/input/indices.h"
#include "convoy/input/permutation.h"
#include "core/internal/macros.h"
#include "input/check_range.h"

namespace convoy {
namespace {

// The stream's bookmark is one number: the position in the epoch's order.
class IndexStream final : public Stream<Indices::Sample> {
 public:
  IndexStream(int64_t size, bool shuffle, const StreamStart& start)
      : size_(size),
        shuffle_(shuffle),
        seed_(start.seed),
        epoch_(start.epoch),
        position_(start.bookmark.empty() ? 0 : start.bookmark[0]) {}

  absl::StatusOr<Drawn<Indices::Sample>> Draw(int64_t count) override {
    const Permutation order(std::max<int64_t>(size_, 1), seed_, epoch_);
    Drawn<Indices::Sample> drawn{
        .samples = std::vector<Indices::Sample>(std::min(count, size_ - position_))};
    for (Indices::Sample& sample : drawn.samples) {
      sample.index = shuffle_ ? static_cast<int64_t>(order[position_]) : position_;
      sample.seed = SampleSeed(seed_, epoch_, sample.index);
      ++position_;
    }
    drawn.after.push_back(position_);
    if (std::ssize(drawn.samples) < count) {
      ++epoch_;
      position_ = 0;
    }
    return drawn;
  }

 private:
  const int64_t size_;
  const bool shuffle_;
  const uint64_t seed_;
  int64_t epoch_;
  int64_t position_;
};

class IndexSource final : public Source<Indices::Sample> {
 public:
  IndexSource(int64_t size, bool shuffle) : size_(size), shuffle_(shuffle) {}

  uint64_t fingerprint() const override { return HashOfNumbers(size_, shuffle_); }

  absl::StatusOr<std::unique_ptr<Stream<Indices::Sample>>> Open(
      const StreamStart& start, const std::atomic<bool>& /*stop*/) const override {
    const Bookmark& bookmark = start.bookmark;
    if (!bookmark.empty() && (bookmark.size() != 1 || bookmark[0] < 0 || bookmark[0] > size_)) {
      return BadBookmark();
    }
    return std::make_unique<IndexStream>(size_, shuffle_, start);
  }

 private:
  const int64_t size_;
  const bool shuffle_;
};

}  // namespace

SourceOr<Indices::Sample> Indices::MakeSource(const SourceOptions& options) const {
  CONVOY_RETURN_IF_ERROR(CheckRange("size", size, 1));
  if (options.sharding == Sharding::kByFile) {
    return absl::InvalidArgumentError("Only files can be sharded by file. Use another sharding.");
  }
  return std::make_shared<IndexSource>(size, options.shuffle);
}

}  // namespace convoy
