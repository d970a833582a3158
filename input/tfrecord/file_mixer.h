// Interleaves the records of many files.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "input/source.h"
#include "input/tfrecord/file_pieces.h"

namespace convoy {

// Yields one epoch's records, before they are shuffled in windows. It opens the pieces of the files
// in a seeded order, several at a time, and takes one record from each open piece in turn.
class FileMixer {
 public:
  // `files` must not be empty. `files` and `options` must outlive the mixer.
  FileMixer(const std::vector<ListedFile>& files, const RecordOptions& options,
            std::shared_ptr<const FilePieces> pieces, bool shuffle, uint64_t seed, int64_t epoch);

  // Returns the next record, with its seed set, or EndOfInput after the last. The record's bytes
  // are valid until the next call, and its file name for as long as `files` lives.
  absl::StatusOr<Record> Next();

  // Returns the damaged records that have been skipped since the last call.
  Damage TakeDamage();

  const Layout& layout() const { return pieces_->layout(); }

  // Appends the mixer's position to `bookmark`: how many pieces have been opened, which open piece
  // is next, and for each open piece its number and the index and offset of its next record.
  void AppendPlace(Bookmark& bookmark) const;
  // Moves a new mixer to a position from AppendPlace. It opens only the pieces that were open
  // there.
  absl::Status GoTo(std::span<const int64_t> place, const std::atomic<bool>& stop);

 private:
  struct OpenPiece {
    int64_t number = 0;  // The index into pieces_->list().
    std::unique_ptr<RecordFile> reader;
  };

  absl::Status Open(int64_t number);
  absl::StatusOr<Record> NextOf(const OpenPiece& open);

  const std::vector<ListedFile>& files_;
  const RecordOptions& options_;
  const std::shared_ptr<const FilePieces> pieces_;
  const uint64_t seed_;
  const int64_t epoch_;
  std::vector<int64_t> order_;
  int64_t begun_ = 0;
  std::vector<OpenPiece> open_;
  size_t turn_ = 0;
  Damage damage_;
};

}  // namespace convoy
