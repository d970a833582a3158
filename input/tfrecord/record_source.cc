#include <algorithm>
#include <numeric>
#include <utility>

#include "convoy/input/files.h"
#include "convoy/input/interleaving.h"
#include "convoy/input/record_files.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"
#include "input/check_range.h"
#include "input/tfrecord/file_pieces.h"

namespace convoy {
namespace {

// Reads the records of one piece of a file.
class PieceReader final : public ShardReader<Record> {
 public:
  PieceReader(std::unique_ptr<RecordFile> reader, const ListedFile& file,
              std::optional<int64_t> end, const std::atomic<bool>& stop)
      : reader_(std::move(reader)), file_(file), end_(end), stop_(stop) {}

  absl::StatusOr<Record> Next(SampleMemory& memory) override {
    if (end_ && offset() >= *end_) return EndOfInput();
    absl::StatusOr<Record> record = reader_->Next();
    if (reader_->damage().count > 0) damage().Add(std::exchange(reader_->damage(), {}));
    if (record.ok()) {
      record->bytes = memory.Copy(record->bytes);
      record->file = file_.path;
      reader_->ReleaseLargeBuffer();
    } else if (IsEndOfInput(record.status()) && reader_->IsShorterThan(file_.size)) {
      return absl::DataLossError(
          file_.path + " has shrunk during the run. Start the job again once it is whole.");
    }
    return record;
  }

  int64_t offset() const override { return reader_->place().offset; }

  absl::StatusOr<bool> Seek(const ShardPlace& place) override {
    CONVOY_RETURN_IF_ERROR(reader_->MoveTo({place.index, place.offset}, stop_));
    return true;
  }

 private:
  const std::unique_ptr<RecordFile> reader_;
  const ListedFile& file_;
  const std::optional<int64_t> end_;
  const std::atomic<bool>& stop_;
};

uint64_t FingerprintOfRecordFiles(const std::vector<ListedFile>& files, const RecordFiles& options,
                                  int open_files, bool shuffle) {
  return FingerprintOfNames(
      HashOfNumbers(options.window_records, options.window_bytes, open_files, shuffle), files);
}

class RecordSource final : public Source<Record> {
 public:
  RecordSource(std::vector<ListedFile> files, RecordFiles options, bool shuffle,
               uint64_t fingerprint_of_whole, uint64_t fingerprint_of_content)
      : files_(std::move(files)),
        options_(std::move(options)),
        shuffle_(shuffle),
        fingerprint_of_whole_(fingerprint_of_whole),
        fingerprint_of_content_(fingerprint_of_content) {}

  uint64_t fingerprint() const override { return FingerprintWith(options_.open_files); }
  uint64_t fingerprint_of_content() const override { return fingerprint_of_content_; }
  uint64_t fingerprint_of_whole() const override { return fingerprint_of_whole_; }

  // A checkpoint without a layout records `open_files` only in its fingerprint, so try the current
  // value and the default that such checkpoints use.
  Layout ImpliedLayout(uint64_t saved_fingerprint) const override {
    constexpr int kDefaultWithoutLayouts = 16;
    for (const int open_files : {options_.open_files, kDefaultWithoutLayouts}) {
      if (FingerprintWith(open_files) != saved_fingerprint) continue;
      return FilePieces::WholeFiles(open_files);
    }
    return nullptr;
  }

  absl::StatusOr<std::unique_ptr<Stream<Record>>> Open(
      const StreamStart& start, const std::atomic<bool>& stop) const override {
    const auto plan = [this, start, &stop](int64_t epoch,
                                           bool resumes) -> absl::StatusOr<EpochPlan> {
      // A whole-files layout is used only to finish the epoch that was saved with it.
      const Layout lasting = FilePieces::IsWholeFiles(start.layout) ? nullptr : start.layout;
      CONVOY_ASSIGN_OR_RETURN(const Pieces pieces,
                              resumes && !lasting
                                  ? FilePieces::Restore(files_, options_.read, start.layout, stop)
                                  : CachedPieces(lasting, stop));
      return Plan(pieces, start.seed, epoch, stop);
    };
    return OpenInterleaved<Record>({.plan = plan,
                                    .shuffle = shuffle_,
                                    .window_samples = options_.window_records,
                                    .window_bytes = options_.window_bytes},
                                   start, stop);
  }

 private:
  using Pieces = std::shared_ptr<const FilePieces>;

  uint64_t FingerprintWith(int open_files) const {
    return FingerprintOfRecordFiles(files_, options_, open_files, shuffle_);
  }

  // Returns the pieces of the layout `saved`. If that is null, it returns the latest pieces, or
  // cuts the files anew. All streams share the result, since computing it is slow.
  absl::StatusOr<Pieces> CachedPieces(const Layout& saved, const std::atomic<bool>& stop) const {
    const MutexLock lock(mutex_);
    if (!pieces_ || (saved && *saved != *pieces_->layout())) {
      CONVOY_ASSIGN_OR_RETURN(pieces_, saved
                                           ? FilePieces::Restore(files_, options_.read, saved, stop)
                                           : FilePieces::Cut(files_, options_, stop));
    }
    return pieces_;
  }

  EpochPlan Plan(const Pieces& pieces, uint64_t seed, int64_t epoch,
                 const std::atomic<bool>& stop) const {
    const auto open = [this, pieces, &stop](int64_t number) -> absl::StatusOr<OpenedPiece> {
      const FilePieces::Piece& piece = pieces->list()[number];
      const ListedFile& file = files_[piece.file];
      CONVOY_ASSIGN_OR_RETURN(auto reader,
                              RecordFile::Open(file, options_.read, &stop, piece.begin));
      return OpenedPiece{
          .reader = std::make_unique<PieceReader>(std::move(reader), file, piece.end, stop),
          .shard = piece.file,
          .first_index = piece.begin.place.index};
    };
    EpochPlan plan{.order = pieces->Order(seed, epoch),
                   .open_at_once = pieces->open_at_once(),
                   .layout = pieces->layout(),
                   .open = open};
    if (!shuffle_) std::iota(plan.order.begin(), plan.order.end(), 0);
    return plan;
  }

  const std::vector<ListedFile> files_;
  const RecordFiles options_;
  const bool shuffle_;
  const uint64_t fingerprint_of_whole_;
  const uint64_t fingerprint_of_content_;
  mutable Mutex mutex_;
  mutable Pieces pieces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

SourceOr<Record> RecordFiles::MakeSource(const SourceOptions& options) const {
  CONVOY_RETURN_IF_ERROR(CheckRange("window_records", window_records, 1));
  CONVOY_RETURN_IF_ERROR(CheckRange("window_bytes", window_bytes, 1));
  CONVOY_RETURN_IF_ERROR(CheckRange("open_files", open_files, 1, 256));
  CONVOY_ASSIGN_OR_RETURN(const std::vector<ListedFile> all, ListFiles(patterns));
  if (!read.allow_missing_shards && options.sharding != Sharding::kOwnStream) {
    CONVOY_RETURN_IF_ERROR(CheckShardsExist(all));
  }
  RecordFiles used = *this;
  if (!options.shuffle) {
    used.open_files = 1;
    used.window_records = std::min<int64_t>(window_records, 1024);
  }
  const uint64_t of_whole = FingerprintOfRecordFiles(all, used, used.open_files, options.shuffle);
  CONVOY_ASSIGN_OR_RETURN(std::vector<ListedFile> own, FilesOfRank(all, options));
  CONVOY_ASSIGN_OR_RETURN(const uint64_t of_content, FingerprintOfContent(own));
  return std::make_shared<RecordSource>(std::move(own), std::move(used), options.shuffle, of_whole,
                                        of_content);
}

}  // namespace convoy
