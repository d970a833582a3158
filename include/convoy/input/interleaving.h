// The stream that interleaves shards, shuffles their samples in windows, and resumes exactly. Most
// formats get it through MakeShardedSource, from shards.h. Use it directly for a Source that
// chooses its own order of shards, or cuts them into pieces as RecordFiles does.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "convoy/input/detail/any_source.h"
#include "convoy/input/shard_reader.h"
#include "convoy/input/source.h"

namespace convoy {

// A piece that has been opened. A piece is a shard, or consecutive samples of one.
struct OpenedPiece {
  // A ShardReader for the stream's type of sample, which ends where the piece does.
  std::unique_ptr<ShardCursor> reader;
  // The shard's number, from which the seeds of its samples are derived.
  int64_t shard = 0;
  // How many samples of the shard lie before the piece.
  int64_t first_index = 0;
};

// Which pieces an epoch reads, and in which order.
struct EpochPlan {
  // The numbers from 0 to one less than the count of pieces, in the order of their opening.
  std::vector<int64_t> order;
  // How many pieces are open at a time, at least 1. Each gives one sample in turn.
  int64_t open_at_once = 1;
  // The layout that the numbers refer to, if the source has one.
  Layout layout;
  // Opens the piece that has this number.
  std::function<absl::StatusOr<OpenedPiece>(int64_t number)> open;
};

// Options of OpenInterleaved.
struct Interleaving {
  // Returns the plan of an epoch. `resumes` says that the stream's bookmark lies in this epoch.
  std::function<absl::StatusOr<EpochPlan>(int64_t epoch, bool resumes)> plan;
  // Whether the samples of each window are shuffled.
  bool shuffle = true;
  // A window is full at this many samples.
  int64_t window_samples = 1;
  // A window is also full once its SampleMemory holds this many bytes.
  int64_t window_bytes = 1;
};

namespace detail {

// The samples of one shuffle window, of any type.
class WindowSamples {
 public:
  virtual ~WindowSamples() = default;

  // Appends the reader's next sample.
  virtual absl::Status Read(ShardCursor& reader, uint64_t seed) = 0;
  virtual void* At(int64_t index) = 0;
  virtual int64_t size() const = 0;
  virtual void Clear() = 0;
  virtual const SampleMemory& memory() const = 0;
};

using MakeWindowSamples = std::unique_ptr<WindowSamples> (*)();

template <typename Sample>
class TypedWindowSamples final : public WindowSamples {
 public:
  static std::unique_ptr<WindowSamples> Make() { return std::make_unique<TypedWindowSamples>(); }

  absl::Status Read(ShardCursor& reader, uint64_t seed) override {
    absl::StatusOr<Sample> sample = static_cast<ShardReader<Sample>&>(reader).Next(memory_);
    if (!sample.ok()) return sample.status();
    samples_.emplace_back(*std::move(sample)).seed = seed;
    return absl::OkStatus();
  }
  void* At(int64_t index) override { return std::addressof(samples_[index]); }
  int64_t size() const override { return std::ssize(samples_); }
  void Clear() override {
    samples_.clear();
    memory_.Clear();
  }
  const SampleMemory& memory() const override { return memory_; }

 private:
  SampleMemory memory_;
  std::vector<Sample> samples_;
};

// Opens a stream of the addresses of samples in their windows. Each comes only once, so the caller
// may move the sample away.
absl::StatusOr<std::unique_ptr<Stream<void*>>> OpenWindows(Interleaving interleaving,
                                                           MakeWindowSamples make_samples,
                                                           const StreamStart& start,
                                                           const std::atomic<bool>& stop);

template <typename Sample>
class InterleavedStream final : public Stream<Sample> {
 public:
  explicit InterleavedStream(std::unique_ptr<Stream<void*>> windows)
      : windows_(std::move(windows)) {}

  absl::StatusOr<Drawn<Sample>> Draw(int64_t count) override {
    absl::StatusOr<Drawn<void*>> drawn = windows_->Draw(count);
    if (!drawn.ok()) return drawn.status();
    std::vector<Sample> samples;
    samples.reserve(drawn->samples.size());
    for (void* sample : drawn->samples) samples.push_back(std::move(*static_cast<Sample*>(sample)));
    return WithSamples(std::move(samples), *drawn);
  }

 private:
  const std::unique_ptr<Stream<void*>> windows_;
};

}  // namespace detail

// Implements Source::Open for pieces that are read in order. The stream takes one sample from each
// open piece in turn until a window is full, and hands out that window while it fills the next. So
// memory holds two windows. A resume opens the pieces that were open at the start of its window,
// and reads that window again.
template <typename Sample>
absl::StatusOr<std::unique_ptr<Stream<Sample>>> OpenInterleaved(Interleaving interleaving,
                                                                const StreamStart& start,
                                                                const std::atomic<bool>& stop) {
  auto windows = detail::OpenWindows(std::move(interleaving),
                                     &detail::TypedWindowSamples<Sample>::Make, start, stop);
  if (!windows.ok()) return windows.status();
  return std::make_unique<detail::InterleavedStream<Sample>>(*std::move(windows));
}

}  // namespace convoy
