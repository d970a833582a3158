#include "input/tokens/token_source.h"

#include <algorithm>
#include <span>
#include <utility>

#include "convoy/input/detail/any_source.h"
#include "convoy/input/indices.h"
#include "convoy/input/permutation.h"
#include "core/internal/macros.h"
#include "input/tokens/blend.h"

namespace convoy {
namespace {

// Takes every window once in each epoch. Its order and its bookmark are those of Indices.
class EpochTokenStream final : public Stream<TokenWindow> {
 public:
  EpochTokenStream(const WindowIndex& windows, std::unique_ptr<Stream<Indices::Sample>> indices)
      : windows_(windows), indices_(std::move(indices)) {}

  absl::StatusOr<Drawn<TokenWindow>> Draw(int64_t count) override {
    CONVOY_ASSIGN_OR_RETURN(Drawn<Indices::Sample> drawn, indices_->Draw(count));
    std::vector<TokenWindow> samples;
    samples.reserve(drawn.samples.size());
    for (const auto& [index, seed] : drawn.samples) {
      samples.emplace_back(windows_.At(index)).seed = seed;
    }
    return detail::WithSamples(std::move(samples), drawn);
  }

 private:
  const WindowIndex& windows_;
  const std::unique_ptr<Stream<Indices::Sample>> indices_;
};

// Blends the corpora in one epoch without an end. Its bookmark has three numbers for each corpus:
// how many windows it has given, its weight, and how many of those it has given under the present
// weights. So a run that resumes with other weights goes on from the same place in each corpus.
class BlendStream final : public Stream<TokenWindow> {
 public:
  BlendStream(const TokenOrder& order, bool shuffle, const StreamStart& start)
      : order_(order),
        shuffle_(shuffle),
        seed_(HashOfNumbers(start.seed, start.epoch)),
        given_(order.weights.size()),
        counts_(order.weights.size()) {}

  absl::Status GoTo(const Bookmark& bookmark) {
    if (bookmark.size() != 3 * given_.size()) return BadBookmark();
    const auto [least, most] = std::ranges::minmax(bookmark);
    if (least < 0 || most > int64_t{1} << 50) return BadBookmark();
    std::vector<int64_t> weights;
    for (size_t i = 0; i < given_.size(); ++i) {
      given_[i] = bookmark[3 * i];
      weights.push_back(bookmark[(3 * i) + 1]);
      counts_[i] = bookmark[(3 * i) + 2];
    }
    if (weights != order_.weights) std::ranges::fill(counts_, 0);
    return absl::OkStatus();
  }

  absl::StatusOr<Drawn<TokenWindow>> Draw(int64_t count) override {
    Drawn<TokenWindow> drawn{.samples = std::vector<TokenWindow>(count)};
    for (TokenWindow& window : drawn.samples) {
      const size_t corpus = NextOfBlend(order_.weights, counts_);
      ++counts_[corpus];
      window = WindowOf(corpus, given_[corpus]++);
    }
    for (size_t i = 0; i < given_.size(); ++i) {
      drawn.after.insert(drawn.after.end(), {given_[i], order_.weights[i], counts_[i]});
    }
    return drawn;
  }

 private:
  TokenWindow WindowOf(size_t corpus, int64_t position) const {
    const int64_t size = order_.windows.size_of(corpus);
    const int64_t pass = position / size;
    int64_t index = position % size;
    if (shuffle_) {
      index = static_cast<int64_t>(Permutation(size, HashOfNumbers(seed_, corpus), pass)[index]);
    }
    TokenWindow window = order_.windows.At(corpus, index);
    window.seed = SampleSeed(seed_, pass, corpus, index);
    return window;
  }

  const TokenOrder& order_;
  const bool shuffle_;
  const uint64_t seed_;
  std::vector<int64_t> given_;
  std::vector<int64_t> counts_;
};

class TokenSource final : public Source<TokenWindow> {
 public:
  TokenSource(TokenOrder order, bool shuffle,
              std::shared_ptr<const Source<Indices::Sample>> indices)
      : order_(std::move(order)), shuffle_(shuffle), indices_(std::move(indices)) {}

  uint64_t fingerprint() const override {
    return HashOfNumbers(order_.fingerprint, shuffle_, order_.weights.size());
  }
  uint64_t fingerprint_of_content() const override { return order_.content; }
  // A bookmark stays valid under other weights, but the ranks of a job must have the same.
  uint64_t fingerprint_of_whole() const override {
    uint64_t hash = fingerprint();
    for (const int64_t weight : order_.weights) hash = HashOfNumbers(hash, weight);
    return hash;
  }

  absl::StatusOr<std::unique_ptr<Stream<TokenWindow>>> Open(
      const StreamStart& start, const std::atomic<bool>& stop) const override {
    if (order_.weights.empty()) {
      CONVOY_ASSIGN_OR_RETURN(auto indices, indices_->Open(start, stop));
      return std::make_unique<EpochTokenStream>(order_.windows, std::move(indices));
    }
    if (start.epochs) {
      return absl::InvalidArgumentError(
          "A blend of corpora has no epochs. Leave `epochs` out, and set `last_step`.");
    }
    auto stream = std::make_unique<BlendStream>(order_, shuffle_, start);
    if (!start.bookmark.empty()) CONVOY_RETURN_IF_ERROR(stream->GoTo(start.bookmark));
    return stream;
  }

 private:
  const TokenOrder order_;
  const bool shuffle_;
  const std::shared_ptr<const Source<Indices::Sample>> indices_;
};

}  // namespace

WindowIndex::WindowIndex(const std::vector<int64_t>& tokens, int64_t context, int64_t most_held_out,
                         bool of_held_out)
    : context_(context), of_held_out_(of_held_out) {
  for (const int64_t count : tokens) {
    const int64_t windows = (count - 1) / context;
    const int64_t held_out =
        std::min({most_held_out, std::max<int64_t>(windows / 10, 1), windows - 1});
    stretches_.push_back({held_out, held_out > 0 ? windows / held_out : 0});
    starts_.push_back(starts_.back() + (of_held_out ? held_out : windows - held_out));
  }
}

TokenWindow WindowIndex::At(int64_t index) const {
  const size_t corpus = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
  return At(corpus, index - starts_[corpus]);
}

TokenWindow WindowIndex::At(size_t corpus, int64_t index) const {
  const auto [count, windows] = stretches_[corpus];
  if (of_held_out_) {
    index = ((index + 1) * windows) - 1;
  } else if (count > 0) {
    index += std::min(index / (windows - 1), count);
  }
  return {.corpus = static_cast<int64_t>(corpus), .first_token = index * context_};
}

SourceOr<TokenWindow> MakeTokenSource(TokenOrder order, const SourceOptions& options) {
  if (options.sharding == Sharding::kByFile) {
    return absl::InvalidArgumentError(
        "Token files need no division by file, since each rank reads only its own windows. Use "
        "Sharding::kBySample.");
  }
  CONVOY_ASSIGN_OR_RETURN(auto indices, Indices{order.windows.size()}.MakeSource(options));
  return std::make_shared<TokenSource>(std::move(order), options.shuffle, std::move(indices));
}

}  // namespace convoy
