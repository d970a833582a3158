// Divides record files into pieces, so that a pipeline can shuffle data that is stored sorted.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "convoy/input/files.h"
#include "convoy/input/record_files.h"
#include "input/tfrecord/record_file.h"

namespace convoy {

// The pieces of a list of files. They can be read in any order, and reading from many at once mixes
// sorted files. The object is immutable, so threads may share it.
//
// TFRecord has no index, and a record's payload may itself look like records, so a file must be
// read from its start to find where it can be cut. That is done once per run, and for only a few
// files if there are many:
//
// - A file that holds a large part of the data is cut into several pieces.
// - Of the other files, up to as many as are open at a time are staggered: each is cut in two at a
//   different point, and an epoch begins with the second pieces and ends with the first. The open
//   files are thus always at different points, which matters if each file is sorted. The remaining
//   files stay whole.
// - Data that fits in one window is not cut at all, since it is shuffled as a whole.
class FilePieces {
 public:
  struct Piece {
    enum class Turn : uint8_t { kFirst, kAny, kLast };

    int64_t file = 0;  // The index into the list of files.
    RecordFile::Entrance begin;
    // The offset at which the piece ends. It is unset for a file's last piece.
    std::optional<int64_t> end;
    Turn turn = Turn::kAny;  // Whether the piece is read at an epoch's start or end.
  };

  // Computes the pieces, reading the files that have to be cut. Cut and Restore return Cancelled
  // once `stop` is set.
  static absl::StatusOr<std::shared_ptr<const FilePieces>> Cut(const std::vector<ListedFile>& files,
                                                               const RecordFiles& options,
                                                               const std::atomic<bool>& stop);
  // Rebuilds the pieces from a saved layout(). It has to read through only the compressed files
  // that are cut.
  static absl::StatusOr<std::shared_ptr<const FilePieces>> Restore(
      const std::vector<ListedFile>& files, const RecordOptions& options, const Layout& layout,
      const std::atomic<bool>& stop);

  // Returns the layout that leaves every file whole, which a checkpoint without a layout implies.
  static Layout WholeFiles(int open_files);
  static bool IsWholeFiles(const Layout& layout);

  const Layout& layout() const { return layout_; }
  const std::vector<Piece>& list() const { return pieces_; }
  // How many pieces to read from at a time.
  int64_t open_at_once() const;

  // Returns the indices of all pieces, in the order in which a shuffled epoch opens them.
  std::vector<int64_t> Order(uint64_t seed, int64_t epoch) const;

 private:
  void AddFile(int64_t file, std::vector<RecordFile::Entrance> cuts, bool is_staggered);

  Layout layout_;
  std::vector<Piece> pieces_;
};

}  // namespace convoy
