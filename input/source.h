// Where a pipeline's samples come from, and in which order. No threads and no ranks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "convoy/input/pipeline.h"
#include "input/file_patterns.h"
#include "input/mix.h"
#include "input/tfrecord/record_file.h"

namespace convoy {

// Where a stream is within an epoch, in numbers that only its source understands. Empty at the
// start. Checkpoints hold them, so their meaning must never change.
using Bookmark = std::vector<int64_t>;

// How a source has divided its data, likewise in numbers of its own; a bookmark refers to one. It
// takes long to work out, so checkpoints hold it too. Null if there is none, or none yet.
using Layout = std::shared_ptr<const std::vector<int64_t>>;

// Samples that follow each other in a stream.
struct Drawn {
  int64_t size() const {
    return std::visit([](const auto& list) { return std::ssize(list); }, samples);
  }

  std::variant<std::vector<Record>, std::vector<Indices::Sample>> samples;
  std::vector<std::shared_ptr<const void>> memory;  // That the records point into.
  Bookmark after;
  Layout layout;
  Damage damage;  // That has come to light since the last draw.
};

class Stream {
 public:
  virtual ~Stream() = default;

  // Fewer than `count`, or none, only at the end of an epoch. The next call then begins another.
  virtual absl::StatusOr<Drawn> Draw(int64_t count) = 0;
};

struct StreamStart {
  uint64_t seed = 0;
  int64_t epoch = 0;
  Bookmark bookmark;
  Layout layout;
  std::optional<int64_t> epochs;  // Nothing past these is read ahead.
};

// Never changes. It must outlive its streams, and the samples that they gave.
class Source {
 public:
  virtual ~Source() = default;

  // A bookmark holds for any source with the same two fingerprints. The first covers the options,
  // and the data's names and sizes.
  virtual uint64_t fingerprint() const = 0;
  virtual uint64_t fingerprint_of_content() const { return 0; }
  // Of the source that this one is a rank's part of.
  virtual uint64_t fingerprint_of_whole() const { return fingerprint(); }

  // What the bookmark refers to in a checkpoint that has this fingerprint and no layout. Null if
  // the source has no layouts, or the fingerprint is that of other data.
  virtual Layout ImpliedLayout(uint64_t /*saved_fingerprint*/) const { return nullptr; }

  // Once `stop` is set, a long call of this or the stream gives up with Cancelled.
  virtual absl::StatusOr<std::unique_ptr<Stream>> Open(const StreamStart& start,
                                                       const std::atomic<bool>& stop) const = 0;
};

std::shared_ptr<const Source> MakeIndexSource(int64_t size, bool shuffle);
// `files` stand in for the patterns of `options`. They are dealt out to `parts`, in turn.
absl::StatusOr<std::shared_ptr<const Source>> MakeRecordSource(std::vector<ListedFile> files,
                                                               RecordFiles options, bool shuffle,
                                                               int part = 0, int parts = 1);

// For a sample's augmentation. `numbers` tell it from the other samples of its source.
template <typename... Numbers>
uint64_t SampleSeed(uint64_t seed, int64_t epoch, Numbers... numbers) {
  constexpr uint64_t kApartFromShuffles = 0x5a4d'504c;
  return Mix(kApartFromShuffles, seed, epoch, numbers...);
}

inline absl::Status BadBookmark() {
  return absl::DataLossError("Its saved position makes no sense. Use an earlier checkpoint.");
}

}  // namespace convoy
