#include "input/file_mixer.h"

#include <algorithm>
#include <utility>

#include "core/macros.h"

namespace convoy {

FileMixer::FileMixer(const std::vector<ListedFile>& files, const RecordFiles& options, bool shuffle,
                     uint64_t seed, int64_t epoch)
    : files_(files),
      options_(options),
      shuffle_(shuffle),
      seed_(seed),
      epoch_(epoch),
      order_(files.size(), seed, epoch) {}

absl::Status FileMixer::Open(int64_t number) {
  CONVOY_ASSIGN_OR_RETURN(auto reader, RecordFile::Open(files_[number].path, options_.read));
  open_.push_back({number, std::move(reader)});
  return absl::OkStatus();
}

absl::StatusOr<Record> FileMixer::Next() {
  while (true) {
    for (; std::ssize(open_) < options_.open_files && begun_ < std::ssize(files_); ++begun_) {
      CONVOY_RETURN_IF_ERROR(Open(shuffle_ ? static_cast<int64_t>(order_[begun_]) : begun_));
    }
    if (open_.empty()) return EndOfInput();
    if (turn_ >= open_.size()) turn_ = 0;

    const auto& [number, reader] = open_[turn_];
    absl::StatusOr<Record> record = reader->Next();
    if (reader->damage().count > 0) damage_.Add(std::exchange(reader->damage(), {}));
    if (record.ok()) {
      record->file = files_[number].path;
      record->seed = SampleSeed(seed_, epoch_, number, record->index);
      ++turn_;
      return record;
    }
    if (!IsEndOfInput(record.status())) return record;
    open_.erase(open_.begin() + static_cast<ptrdiff_t>(turn_));
  }
}

Damage FileMixer::TakeDamage() { return std::exchange(damage_, {}); }

void FileMixer::AppendPlace(Bookmark& bookmark) const {
  bookmark.insert(bookmark.end(), {begun_, static_cast<int64_t>(turn_)});
  for (const auto& [number, reader] : open_) {
    bookmark.insert(bookmark.end(), {number, reader->place().index, reader->place().offset});
  }
}

absl::Status FileMixer::GoTo(std::span<const int64_t> place, const std::atomic<bool>& stop) {
  if (place.size() % 3 != 2 || std::ranges::min(place) < 0 || place[0] > std::ssize(files_)) {
    return BadBookmark();
  }
  begun_ = place[0];
  turn_ = place[1];
  for (place = place.subspan(2); !place.empty(); place = place.subspan(3)) {
    if (place[0] >= std::ssize(files_)) return BadBookmark();
    CONVOY_RETURN_IF_ERROR(Open(place[0]));
    for (bool arrived = false; !arrived;) {
      if (stop) return absl::CancelledError();
      CONVOY_ASSIGN_OR_RETURN(arrived, open_.back().reader->MoveToward({place[1], place[2]}));
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy
