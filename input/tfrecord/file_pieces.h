#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "input/source.h"

namespace convoy {

// Record files, divided into pieces that can be read in any order. Reading from many pieces at once
// mixes files that are sorted. It never changes, so threads may share it.
//
// The format has no index, and a record may hold what looks like records, so only reading a file
// from its start shows where it can be cut. That is done once in a run, and for few files if there
// are many:
//
// - A file that holds a large part of the data is cut into several pieces.
// - The other files stay whole, except for as many as are open at a time. Those are cut in two,
// each
//   at another point, and an epoch begins with their second pieces and ends with their first. So
//   the open files are always at different points, which matters if each file is sorted in itself.
// - Data that fits in one window is not cut at all, since that is shuffled as a whole.
class FilePieces {
 public:
  struct Piece {
    enum class Turn : uint8_t { kFirst, kAny, kLast };

    int64_t file = 0;  // Its number in the list.
    RecordFile::Entrance begin;
    std::optional<int64_t> end;  // An offset. A file's last piece has none.
    Turn turn = Turn::kAny;      // In an epoch.
  };

  // Reads the files that have to be cut. Once `stop` is set, this and Restore give up.
  static absl::StatusOr<std::shared_ptr<const FilePieces>> Cut(const std::vector<ListedFile>& files,
                                                               const RecordFiles& options,
                                                               const std::atomic<bool>& stop);
  // The pieces whose layout() was saved. It reads only the compressed files that are cut.
  static absl::StatusOr<std::shared_ptr<const FilePieces>> Restore(
      const std::vector<ListedFile>& files, const RecordOptions& options, const Layout& layout,
      const std::atomic<bool>& stop);

  // Leaves every file whole. Checkpoints without a layout refer to this one.
  static Layout WholeFiles(int open_files);
  static bool IsWholeFiles(const Layout& layout);

  const Layout& layout() const { return layout_; }
  const std::vector<Piece>& list() const { return pieces_; }
  // How many pieces to read from at a time.
  int64_t open_at_once() const;

  // The numbers of all pieces, in the order in which a shuffled epoch begins them.
  std::vector<int64_t> Order(uint64_t seed, int64_t epoch) const;

 private:
  void AddFile(int64_t file, std::vector<RecordFile::Entrance> cuts, bool is_staggered);

  Layout layout_;
  std::vector<Piece> pieces_;
};

}  // namespace convoy
