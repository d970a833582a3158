#include "input/tfrecord/file_pieces.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "convoy/input/permutation.h"
#include "core/internal/macros.h"
#include "core/internal/mix.h"

namespace convoy {
namespace {

using Cuts = std::vector<RecordFile::Entrance>;

// A layout consists of its kind, how many pieces are open at a time, and then four numbers for each
// cut: the file, the index and offset of the record after the cut, and whether the file is
// staggered.
enum LayoutKind : uint8_t { kWholeFilesLayout, kCutLayout };
constexpr size_t kLayoutHead = 2;
constexpr size_t kNumbersOfACut = 4;

// The first two are multiplied by the number of pieces that are open at a time. With the default of
// 64, a file is cut if it holds more than 1/256 of the data, into pieces of 1/512 each.
constexpr int64_t kLeastWholeFiles = 4;
constexpr int64_t kPiecesOfAllData = 8;
constexpr int64_t kLeastRecordsOfAPiece = 32;

int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Whether all records fit in one shuffle window. It reads at most one window's worth.
absl::StatusOr<bool> FitInOneWindow(const std::vector<ListedFile>& files,
                                    const RecordFiles& options, const std::atomic<bool>& stop) {
  int64_t records = 0;
  int64_t bytes = 0;
  for (const ListedFile& file : files) {
    CONVOY_ASSIGN_OR_RETURN(const auto reader, RecordFile::Open(file, options.read, &stop, {}));
    absl::StatusOr<Record> record = reader->Next();
    for (; record.ok(); record = reader->Next()) {
      if (stop) return absl::CancelledError();
      bytes += std::ssize(record->bytes);
      if (++records > options.window_records || bytes > options.window_bytes) return false;
    }
    if (!IsEndOfInput(record.status())) return record.status();
  }
  return true;
}

struct CutPlan {
  int64_t stride = 1;  // The size of a piece, in bytes.
  // Shifts the cuts, so that the pieces of similar files do not begin at the same points.
  uint64_t salt = 0;
  // No cut is needed past this fraction of the file.
  double reach = 1;
};

// Keeps every second cut.
void ThinOut(Cuts& cuts, size_t first) {
  Cuts kept;
  for (size_t i = first; i < cuts.size(); i += 2) kept.push_back(std::move(cuts[i]));
  cuts = std::move(kept);
}

// The cuts depend only on the file's bytes, so every rank finds the same ones. A cut comes right
// after a good record, so a damaged stretch always lies within one piece.
absl::StatusOr<Cuts> FindCuts(const ListedFile& file, const RecordOptions& options, CutPlan plan,
                              const std::atomic<bool>& stop) {
  CONVOY_ASSIGN_OR_RETURN(const auto reader, RecordFile::Open(file, options, &stop, {}));
  const auto size = static_cast<int64_t>(file.size);
  const int64_t most = std::max<int64_t>(DivideRoundingUp(size, plan.stride), 3);
  const auto reach = static_cast<int64_t>(plan.reach * static_cast<double>(size));
  RecordFile::Place next{kLeastRecordsOfAPiece, static_cast<int64_t>(plan.salt % plan.stride)};
  Cuts cuts;
  while (!stop) {
    const absl::Status status = reader->Next().status();
    const RecordFile::Place here = reader->place();
    if (IsEndOfInput(status)) {
      if (!cuts.empty() && cuts.back().place.index == here.index) cuts.pop_back();
      return cuts;
    }
    CONVOY_RETURN_IF_ERROR(status);
    if (here.index < next.index || here.offset < next.offset) continue;
    cuts.push_back(reader->MakeEntrance());
    if (!reader->is_compressed() && here.offset >= reach && here.offset < size) return cuts;
    // A compressed file holds more data than its size says, and each cut keeps a copy of zlib's
    // state. To bound that memory, drop every second cut and widen the stride.
    if (std::ssize(cuts) > most) {
      plan.salt = Mix(plan.salt);
      plan.stride = 2 * std::max(plan.stride, here.offset / std::ssize(cuts));
      ThinOut(cuts, plan.salt % 2);
    }
    next = {cuts.back().place.index + kLeastRecordsOfAPiece,
            cuts.back().place.offset + plan.stride};
  }
  return absl::CancelledError();
}

// Returns one cut near the fraction `part` of the file, or none if the file has few records.
absl::StatusOr<Cuts> FindCutAt(double part, const ListedFile& file, const RecordOptions& options,
                               const std::atomic<bool>& stop) {
  constexpr int64_t kCandidates = 128;
  const auto size = static_cast<int64_t>(file.size);
  const CutPlan plan{.stride = 1 + (size / kCandidates), .reach = part};
  CONVOY_ASSIGN_OR_RETURN(Cuts cuts, FindCuts(file, options, plan, stop));
  if (cuts.empty()) return cuts;
  const bool has_stopped_there = cuts.back().unpacker == nullptr;
  const auto chosen = static_cast<size_t>(part * static_cast<double>(cuts.size()));
  return Cuts{has_stopped_there ? cuts.back() : cuts[chosen]};
}

// Returns, for each file, the fraction at which to stagger it, or 0 if it is not staggered. Only
// files of up to `largest` bytes are candidates. The number that is staggered is about `open_files`
// times their share of the data.
std::vector<double> PlanStaggering(const std::vector<ListedFile>& files, int64_t largest,
                                   int64_t total, int open_files) {
  std::vector<size_t> small;
  double share = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    if (std::cmp_greater(files[i].size, largest)) continue;
    small.push_back(i);
    share += static_cast<double>(files[i].size) / static_cast<double>(total);
  }
  const size_t count = std::min<size_t>(std::lround(share * open_files), small.size());
  std::vector<double> parts(files.size());
  for (size_t i = 1; i < count; ++i) {
    // Neighbouring files are often alike, so they get fractions that are far apart.
    const uint64_t place = 1 + Permutation(count - 1, /*seed=*/0, /*epoch=*/0)[i - 1];
    parts[small[i * small.size() / count]] =
        static_cast<double>(place) / static_cast<double>(count);
  }
  return parts;
}

// Recreates the decompression state at each cut of a compressed file.
absl::Status RestoreEntrances(Cuts& cuts, const ListedFile& file, const RecordOptions& options,
                              const std::atomic<bool>& stop) {
  if (cuts.empty()) return absl::OkStatus();
  CONVOY_ASSIGN_OR_RETURN(const auto reader, RecordFile::Open(file, options, &stop, {}));
  for (RecordFile::Entrance& cut : cuts) {
    CONVOY_RETURN_IF_ERROR(reader->MoveTo(cut.place, stop));
    cut = reader->MakeEntrance();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const FilePieces>> FilePieces::Cut(
    const std::vector<ListedFile>& files, const RecordFiles& options,
    const std::atomic<bool>& stop) {
  const int open = options.open_files;
  int64_t total = 1;
  for (const ListedFile& file : files) total += static_cast<int64_t>(file.size);
  bool stays_whole = open == 1;
  if (!stays_whole && total <= options.window_bytes) {
    CONVOY_ASSIGN_OR_RETURN(stays_whole, FitInOneWindow(files, options, stop));
  }
  const int64_t largest = stays_whole ? total : total / (kLeastWholeFiles * open);
  const std::vector<double> parts = PlanStaggering(files, largest, total, stays_whole ? 0 : open);

  auto pieces = std::make_shared<FilePieces>();
  std::vector<int64_t> layout = {kCutLayout, 0};
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    const bool is_staggered = parts[i] > 0;
    Cuts cuts;
    if (is_staggered) {
      CONVOY_ASSIGN_OR_RETURN(cuts, FindCutAt(parts[i], files[i], options.read, stop));
    } else if (std::cmp_greater(files[i].size, largest)) {
      const CutPlan plan{DivideRoundingUp(total, kPiecesOfAllData * open), Mix(i + 1)};
      CONVOY_ASSIGN_OR_RETURN(cuts, FindCuts(files[i], options.read, plan, stop));
    }
    for (const RecordFile::Entrance& cut : cuts) {
      layout.insert(layout.end(), {i, cut.place.index, cut.place.offset, is_staggered ? 1 : 0});
    }
    pieces->AddFile(i, std::move(cuts), is_staggered);
  }
  // Pieces of equal size end together, so with 65 pieces and 64 open the last would be read alone.
  // Open fewer at a time, so that the groups have about the same size.
  const int64_t count = std::ssize(pieces->pieces_);
  layout[1] = DivideRoundingUp(count, DivideRoundingUp(count, open));
  pieces->layout_ = std::make_shared<const std::vector<int64_t>>(std::move(layout));
  return pieces;
}

absl::StatusOr<std::shared_ptr<const FilePieces>> FilePieces::Restore(
    const std::vector<ListedFile>& files, const RecordOptions& options, const Layout& layout,
    const std::atomic<bool>& stop) {
  if (!layout || layout->size() % kNumbersOfACut != kLayoutHead || std::ranges::min(*layout) < 0 ||
      (*layout)[1] == 0) {
    return BadBookmark();
  }
  auto pieces = std::make_shared<FilePieces>();
  pieces->layout_ = layout;
  std::span<const int64_t> rest = std::span(*layout).subspan(kLayoutHead);
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    Cuts cuts;
    bool is_staggered = false;
    for (; !rest.empty() && rest[0] == i; rest = rest.subspan(kNumbersOfACut)) {
      cuts.push_back({.place = {rest[1], rest[2]}});
      is_staggered = rest[3] != 0;
    }
    CONVOY_RETURN_IF_ERROR(RestoreEntrances(cuts, files[i], options, stop));
    pieces->AddFile(i, std::move(cuts), is_staggered);
  }
  if (!rest.empty()) return BadBookmark();
  return pieces;
}

Layout FilePieces::WholeFiles(int open_files) {
  return std::make_shared<const std::vector<int64_t>>(
      std::vector<int64_t>{kWholeFilesLayout, open_files});
}

bool FilePieces::IsWholeFiles(const Layout& layout) {
  return layout && !layout->empty() && layout->front() == kWholeFilesLayout;
}

int64_t FilePieces::open_at_once() const { return (*layout_)[1]; }

void FilePieces::AddFile(int64_t file, Cuts cuts, bool is_staggered) {
  pieces_.push_back({.file = file});
  for (RecordFile::Entrance& cut : cuts) {
    pieces_.back().end = cut.place.offset;
    if (is_staggered) pieces_.back().turn = Piece::Turn::kLast;
    pieces_.push_back({.file = file,
                       .begin = std::move(cut),
                       .turn = is_staggered ? Piece::Turn::kFirst : Piece::Turn::kAny});
  }
}

std::vector<int64_t> FilePieces::Order(uint64_t seed, int64_t epoch) const {
  const Permutation shuffled(pieces_.size(), seed, epoch);
  std::vector<int64_t> order(pieces_.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<int64_t>(shuffled[i]);
  // Among the pieces that end an epoch, the longest are opened first, so that all end together.
  std::ranges::stable_sort(order, {}, [&](int64_t number) {
    const Piece& piece = pieces_[number];
    return std::pair(piece.turn, piece.turn == Piece::Turn::kLast ? -piece.end.value_or(0) : 0);
  });
  return order;
}

}  // namespace convoy
