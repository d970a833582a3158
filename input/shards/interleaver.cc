#include "input/shards/interleaver.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/activity.h"
#include "core/internal/macros.h"

namespace convoy {

Interleaver::Interleaver(EpochPlan plan, uint64_t seed, int64_t epoch)
    : plan_(std::move(plan)), seed_(seed), epoch_(epoch) {}

absl::Status Interleaver::Open(int64_t number) {
  CONVOY_ASSIGN_OR_RETURN(OpenedPiece piece, plan_.open(number));
  open_.push_back({number, piece.shard, piece.first_index, std::move(piece.reader)});
  return absl::OkStatus();
}

absl::Status Interleaver::ReadInto(detail::WindowSamples& samples) {
  while (true) {
    for (; std::ssize(open_) < plan_.open_at_once && begun_ < std::ssize(plan_.order); ++begun_) {
      CONVOY_RETURN_IF_ERROR(Open(plan_.order[begun_]));
    }
    if (open_.empty()) return EndOfInput();
    if (turn_ >= open_.size()) turn_ = 0;

    OpenPiece& piece = open_[turn_];
    absl::Status read =
        samples.Read(*piece.reader, SampleSeed(seed_, epoch_, piece.shard, piece.index));
    if (Damage& damage = piece.reader->damage(); damage.count > 0) {
      damage_.Add(std::exchange(damage, {}));
    }
    if (read.ok()) {
      ++piece.index;
      ++turn_;
    }
    if (read.ok() || !IsEndOfInput(read)) return read;
    open_.erase(open_.begin() + static_cast<ptrdiff_t>(turn_));
  }
}

Damage Interleaver::TakeDamage() { return std::exchange(damage_, {}); }

void Interleaver::AppendPlace(Bookmark& bookmark) const {
  bookmark.insert(bookmark.end(), {begun_, static_cast<int64_t>(turn_)});
  for (const OpenPiece& piece : open_) {
    bookmark.insert(bookmark.end(), {piece.number, piece.index, piece.reader->offset()});
  }
}

absl::Status Interleaver::GoTo(std::span<const int64_t> place, detail::WindowSamples& scratch,
                               const std::atomic<bool>& stop) {
  const int64_t pieces = std::ssize(plan_.order);
  if (place.size() % 3 != 2 || std::ranges::min(place) < 0 || place[0] > pieces) {
    return BadBookmark();
  }
  begun_ = place[0];
  turn_ = place[1];
  for (place = place.subspan(2); !place.empty(); place = place.subspan(3)) {
    if (place[0] >= pieces) return BadBookmark();
    CONVOY_RETURN_IF_ERROR(Open(place[0]));
    CONVOY_RETURN_IF_ERROR(MoveTo({place[1], place[2]}, open_.back(), scratch, stop));
  }
  return absl::OkStatus();
}

absl::Status Interleaver::MoveTo(const ShardPlace& place, OpenPiece& piece,
                                 detail::WindowSamples& scratch, const std::atomic<bool>& stop) {
  if (place.index < piece.index) return BadBookmark();
  if (place.index == piece.index) return absl::OkStatus();
  CONVOY_ASSIGN_OR_RETURN(const bool has_moved, piece.reader->Seek(place));
  if (has_moved) piece.index = place.index;
  for (; piece.index < place.index; ++piece.index) {
    if (stop) return absl::CancelledError();
    ActivityScope::Progress();
    const absl::Status read = scratch.Read(*piece.reader, /*seed=*/0);
    scratch.Clear();
    if (IsEndOfInput(read)) {
      return absl::DataLossError(absl::StrCat(
          "Shard number ", piece.shard, " ends after ", piece.index, " samples, but had at least ",
          place.index, " when the run was saved. Give the run the data that it had."));
    }
    CONVOY_RETURN_IF_ERROR(read);
  }
  piece.reader->damage() = {};  // The run has counted it already.
  return absl::OkStatus();
}

}  // namespace convoy
