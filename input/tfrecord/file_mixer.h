#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "input/source.h"
#include "input/tfrecord/file_pieces.h"

namespace convoy {

// One epoch's records before they are shuffled in windows: the pieces of the files in a seeded
// order, of which several are open and give a record each in turn.
class FileMixer {
 public:
  // `files`, which are not empty, and `options` must outlive it.
  FileMixer(const std::vector<ListedFile>& files, const RecordOptions& options,
            std::shared_ptr<const FilePieces> pieces, bool shuffle, uint64_t seed, int64_t epoch);

  // The record has its seed. Its bytes are valid until the next call, and the name of its file as
  // long as `files`. EndOfInput after the last.
  absl::StatusOr<Record> Next();

  // What has been skipped since the last call.
  Damage TakeDamage();

  const Layout& layout() const { return pieces_->layout(); }

  // Appends the number of pieces begun, whose turn it is, and for each open piece its number, and
  // the index and the offset of its next record.
  void AppendPlace(Bookmark& bookmark) const;
  // Takes a new mixer there. It touches only the pieces that were open.
  absl::Status GoTo(std::span<const int64_t> place, const std::atomic<bool>& stop);

 private:
  struct OpenPiece {
    int64_t number = 0;  // In `pieces_`.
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
