// Interleaves the samples of many shards.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "convoy/input/interleaving.h"

namespace convoy {

// Yields one epoch's samples, before they are shuffled in windows. It opens the pieces in the
// plan's order, several at a time, and takes one sample from each open piece in turn.
class Interleaver {
 public:
  Interleaver(EpochPlan plan, uint64_t seed, int64_t epoch);

  // Appends the next sample to `samples`, or returns EndOfInput after the last.
  absl::Status ReadInto(detail::WindowSamples& samples);

  // Returns the damaged samples that have been skipped since the last call.
  Damage TakeDamage();

  const Layout& layout() const { return plan_.layout; }

  // Appends the position to `bookmark`: how many pieces have been opened, which open piece is next,
  // and for each open piece its number and the index and offset of its next sample.
  void AppendPlace(Bookmark& bookmark) const;
  // Moves a new interleaver to a position from AppendPlace. It opens only the pieces that were open
  // there. Samples that have to be read on the way pass through `scratch`.
  absl::Status GoTo(std::span<const int64_t> place, detail::WindowSamples& scratch,
                    const std::atomic<bool>& stop);

 private:
  struct OpenPiece {
    int64_t number = 0;
    int64_t shard = 0;
    int64_t index = 0;  // The index of its next sample within the shard.
    std::unique_ptr<ShardCursor> reader;
  };

  absl::Status Open(int64_t number);
  static absl::Status MoveTo(const ShardPlace& place, OpenPiece& piece,
                             detail::WindowSamples& scratch, const std::atomic<bool>& stop);

  const EpochPlan plan_;
  const uint64_t seed_;
  const int64_t epoch_;
  int64_t begun_ = 0;
  std::vector<OpenPiece> open_;
  size_t turn_ = 0;
  Damage damage_;
};

}  // namespace convoy
