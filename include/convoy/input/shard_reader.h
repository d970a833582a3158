// The reader of one shard, which is a file whose samples are read in order. It is all that a format
// has to write for MakeShardedSource, from shards.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/input/source.h"

namespace convoy {

// Holds the bytes of a shuffle window's samples, in large blocks that later windows use again. What
// it hands out stays valid until the sample has been mapped, and counts towards the window's size.
// Not thread-safe.
class SampleMemory {
 public:
  // Returns a copy of `bytes`.
  absl::string_view Copy(absl::string_view bytes);

  // Returns room for `count` values, to read a file into. Numbers in it are not initialized.
  template <typename T = char>
    requires(std::is_trivially_destructible_v<T> && alignof(T) <= alignof(std::max_align_t))
  std::span<T> Allocate(size_t count) {
    T* values = static_cast<T*>(AllocateBytes(count * sizeof(T), alignof(T)));
    std::uninitialized_default_construct_n(values, count);
    return {values, count};
  }

  // How many bytes have been handed out since the last Clear.
  size_t size() const { return size_; }
  // Takes back all that was handed out. The owner of the memory calls it, and never a reader.
  void Clear();

 private:
  using Block = std::unique_ptr<std::byte[]>;

  void* AllocateBytes(size_t size, size_t alignment);

  std::vector<Block> blocks_;
  size_t blocks_in_use_ = 0;
  size_t used_of_last_ = 0;
  std::vector<Block> large_;  // Each holds one large allocation.
  size_t size_ = 0;
};

// A position in a shard, between two samples.
struct ShardPlace {
  // How many samples of the shard lie before it.
  int64_t index = 0;
  // What the reader's offset() returned there.
  int64_t offset = 0;
};

// The part of a ShardReader that does not depend on the type of its samples.
class ShardCursor {
 public:
  virtual ~ShardCursor() = default;

  // Where the next sample begins, as a number that is not negative, and that only Seek needs to
  // understand. Checkpoints hold it, so its meaning must never change.
  virtual int64_t offset() const { return 0; }

  // Moves a reader that has just been opened to `place`, for a resume, and returns true. If it
  // returns false, as it does by default, the samples before `place` are read and discarded.
  virtual absl::StatusOr<bool> Seek(const ShardPlace& /*place*/) { return false; }

  // A reader that skips damaged samples adds them here. The stream takes them away.
  Damage& damage() { return damage_; }

 private:
  Damage damage_;
};

// Reads the samples of one shard in order. One thread at a time uses it.
template <typename Sample>
class ShardReader : public ShardCursor {
 public:
  // Returns the next sample, or EndOfInput after the last. Keep the sample's bytes in `memory`, and
  // put nothing there for a later call, which may get another. The stream sets the sample's `seed`.
  //
  // An error or an exception should name the file and the offset. It fails the first step that
  // needs the shuffle window, and no further call follows.
  virtual absl::StatusOr<Sample> Next(SampleMemory& memory) = 0;
};

// What a function that opens a shard returns.
template <typename Sample>
using ShardReaderOr = absl::StatusOr<std::unique_ptr<ShardReader<Sample>>>;

}  // namespace convoy
