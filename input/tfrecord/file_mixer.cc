#include "input/tfrecord/file_mixer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/internal/macros.h"

namespace convoy {

FileMixer::FileMixer(const std::vector<ListedFile>& files, const RecordOptions& options,
                     std::shared_ptr<const FilePieces> pieces, bool shuffle, uint64_t seed,
                     int64_t epoch)
    : files_(files),
      options_(options),
      pieces_(std::move(pieces)),
      seed_(seed),
      epoch_(epoch),
      order_(pieces_->Order(seed, epoch)) {
  if (!shuffle) std::iota(order_.begin(), order_.end(), 0);
}

absl::Status FileMixer::Open(int64_t number) {
  const FilePieces::Piece& piece = pieces_->list()[number];
  CONVOY_ASSIGN_OR_RETURN(auto reader,
                          RecordFile::Open(files_[piece.file].path, options_, piece.begin));
  open_.push_back({number, std::move(reader)});
  return absl::OkStatus();
}

absl::StatusOr<Record> FileMixer::Next() {
  if (turn_ > 0 && turn_ <= open_.size()) open_[turn_ - 1].reader->ReleaseLargeBuffer();
  while (true) {
    for (; std::ssize(open_) < pieces_->open_at_once() && begun_ < std::ssize(order_); ++begun_) {
      CONVOY_RETURN_IF_ERROR(Open(order_[begun_]));
    }
    if (open_.empty()) return EndOfInput();
    if (turn_ >= open_.size()) turn_ = 0;

    absl::StatusOr<Record> record = NextOf(open_[turn_]);
    if (record.ok()) ++turn_;
    if (record.ok() || !IsEndOfInput(record.status())) return record;
    open_.erase(open_.begin() + static_cast<ptrdiff_t>(turn_));
  }
}

absl::StatusOr<Record> FileMixer::NextOf(const OpenPiece& open) {
  const FilePieces::Piece& piece = pieces_->list()[open.number];
  const ListedFile& file = files_[piece.file];
  RecordFile& reader = *open.reader;
  if (piece.end && reader.place().offset >= *piece.end) return EndOfInput();
  absl::StatusOr<Record> record = reader.Next();
  if (reader.damage().count > 0) damage_.Add(std::exchange(reader.damage(), {}));
  if (record.ok()) {
    record->file = file.path;
    record->seed = SampleSeed(seed_, epoch_, piece.file, record->index);
  } else if (IsEndOfInput(record.status()) && reader.IsShorterThan(file.size)) {
    return absl::DataLossError(file.path +
                               " has shrunk during the run. Start the job again once it is whole.");
  }
  return record;
}

Damage FileMixer::TakeDamage() { return std::exchange(damage_, {}); }

void FileMixer::AppendPlace(Bookmark& bookmark) const {
  bookmark.insert(bookmark.end(), {begun_, static_cast<int64_t>(turn_)});
  for (const auto& [number, reader] : open_) {
    bookmark.insert(bookmark.end(), {number, reader->place().index, reader->place().offset});
  }
}

absl::Status FileMixer::GoTo(std::span<const int64_t> place, const std::atomic<bool>& stop) {
  if (place.size() % 3 != 2 || std::ranges::min(place) < 0 || place[0] > std::ssize(order_)) {
    return BadBookmark();
  }
  begun_ = place[0];
  turn_ = place[1];
  for (place = place.subspan(2); !place.empty(); place = place.subspan(3)) {
    if (place[0] >= std::ssize(order_)) return BadBookmark();
    CONVOY_RETURN_IF_ERROR(Open(place[0]));
    CONVOY_RETURN_IF_ERROR(open_.back().reader->MoveTo({place[1], place[2]}, stop));
  }
  return absl::OkStatus();
}

}  // namespace convoy
