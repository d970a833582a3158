// The interfaces that decide where a pipeline's samples come from, and in which order. They start
// no threads and never communicate between ranks.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "convoy/input/pipeline.h"
#include "core/internal/mix.h"
#include "input/file_patterns.h"
#include "input/tfrecord/record_file.h"

namespace convoy {

// A stream's position within an epoch, as numbers that only its source understands. It is empty at
// the start of an epoch. Checkpoints hold bookmarks, so their meaning must never change.
using Bookmark = std::vector<int64_t>;

// How a source has divided its data, as numbers that only the source understands. A bookmark is
// valid only with its layout. Computing a layout is slow, so checkpoints hold it too. It is null if
// the source has none, or has not computed it yet.
using Layout = std::shared_ptr<const std::vector<int64_t>>;

// Consecutive samples that were drawn from a stream.
struct Drawn {
  int64_t size() const {
    return std::visit([](const auto& list) { return std::ssize(list); }, samples);
  }

  std::variant<std::vector<Record>, std::vector<Indices::Sample>> samples;
  std::vector<std::shared_ptr<const void>> memory;  // Keeps the records' bytes alive.
  Bookmark after;
  Layout layout;
  Damage damage;  // The damaged records that were found since the previous draw.
};

class Stream {
 public:
  virtual ~Stream() = default;

  // Returns the next `count` samples. It returns fewer, or none, only at the end of an epoch, and
  // the next call then begins a new epoch.
  virtual absl::StatusOr<Drawn> Draw(int64_t count) = 0;
};

struct StreamStart {
  uint64_t seed = 0;
  int64_t epoch = 0;
  Bookmark bookmark;
  Layout layout;
  // The number of epochs. The stream does not read ahead past the last one.
  std::optional<int64_t> epochs;
};

// An immutable description of the data, from which streams are opened. It must outlive its streams
// and the samples that they returned.
class Source {
 public:
  virtual ~Source() = default;

  // A bookmark is valid for any source whose fingerprint and fingerprint_of_content are both the
  // same. The former covers the options and the data's names and sizes.
  virtual uint64_t fingerprint() const = 0;
  virtual uint64_t fingerprint_of_content() const { return 0; }
  // The fingerprint of the whole data set, when this source is only one rank's part of it.
  virtual uint64_t fingerprint_of_whole() const { return fingerprint(); }

  // Returns the layout that the bookmark refers to in a checkpoint that has this fingerprint but no
  // layout. Returns null if the source has no layouts, or the fingerprint belongs to other data.
  virtual Layout ImpliedLayout(uint64_t /*saved_fingerprint*/) const { return nullptr; }

  // Once `stop` is set, a slow call to Open or to the stream gives up and returns Cancelled.
  virtual absl::StatusOr<std::unique_ptr<Stream>> Open(const StreamStart& start,
                                                       const std::atomic<bool>& stop) const = 0;
};

std::shared_ptr<const Source> MakeIndexSource(int64_t size, bool shuffle);
// Reads `files` and ignores the patterns in `options`. The files are distributed round-robin among
// `parts` sources, and the result is source number `part`.
absl::StatusOr<std::shared_ptr<const Source>> MakeRecordSource(std::vector<ListedFile> files,
                                                               RecordFiles options, bool shuffle,
                                                               int part = 0, int parts = 1);

// Returns the seed for a sample's random augmentation. `numbers` identify the sample within its
// source.
template <typename... Numbers>
uint64_t SampleSeed(uint64_t seed, int64_t epoch, Numbers... numbers) {
  constexpr uint64_t kApartFromShuffles = 0x5a4d'504c;
  return Mix(kApartFromShuffles, seed, epoch, numbers...);
}

inline absl::Status BadBookmark() {
  return absl::DataLossError("Its saved position makes no sense. Use an earlier checkpoint.");
}

}  // namespace convoy
