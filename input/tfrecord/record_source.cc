#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "core/internal/crc32c.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"
#include "input/permutation.h"
#include "input/source.h"
#include "input/tfrecord/file_fingerprint.h"
#include "input/tfrecord/file_mixer.h"
#include "input/tfrecord/file_pieces.h"
#include "input/tfrecord/record_store.h"

namespace convoy {
namespace {

// Recycles record stores, since allocating fresh memory costs more than reading the records. A
// store that was lent returns to the pool when its last reference goes, on any thread.
class StorePool : public std::enable_shared_from_this<StorePool> {
 public:
  std::shared_ptr<RecordStore> Lend() {
    MutexLock lock(mutex_);
    std::unique_ptr<RecordStore> store = std::move(spare_);
    lock.Unlock();
    if (!store) store = std::make_unique<RecordStore>();
    store->Clear();
    return {store.release(), [self = shared_from_this()](RecordStore* used) {
              const MutexLock return_lock(self->mutex_);
              self->spare_.reset(used);
            }};
  }

  bool has_spare() const {
    const MutexLock lock(mutex_);
    return spare_ != nullptr;
  }

 private:
  mutable Mutex mutex_;
  std::unique_ptr<RecordStore> spare_ ABSL_GUARDED_BY(mutex_);
};

// A shuffle window: consecutive records that are shuffled among themselves.
struct Window {
  int64_t size() const { return store ? std::ssize(store->records()) : 0; }

  int64_t epoch = 0;
  int64_t number = 0;  // The window's index within its epoch.
  Bookmark start;      // The mixer's position before the window's first record.
  Layout layout;
  std::shared_ptr<RecordStore> store;
  bool is_complete = false;
  bool ends_epoch = false;
  Damage damage;
  std::optional<Failure> error;  // A read error, reported only once the window is needed.
};

struct Files {
  std::vector<ListedFile> list;
  RecordFiles options;
  bool shuffle = true;
};

// Shares the pieces among all streams of a source, since computing them is slow. Thread-safe.
class PieceCache {
 public:
  // Returns the pieces of the layout `saved`. If that is null, it returns the cached pieces, or
  // cuts the files anew.
  absl::StatusOr<std::shared_ptr<const FilePieces>> Get(const Files& files, const Layout& saved,
                                                        const std::atomic<bool>& stop) {
    const MutexLock lock(mutex_);
    if (!pieces_ || (saved && *saved != *pieces_->layout())) {
      CONVOY_ASSIGN_OR_RETURN(
          pieces_, saved ? FilePieces::Restore(files.list, files.options.read, saved, stop)
                         : FilePieces::Cut(files.list, files.options, stop));
    }
    return pieces_;
  }

 private:
  Mutex mutex_;
  std::shared_ptr<const FilePieces> pieces_ ABSL_GUARDED_BY(mutex_);
};

// While the stream hands out one window, it fills the next at the same pace, so that no batch waits
// for a whole window to be read. Its bookmark is the window's number, how many of the window's
// records have been taken, and the mixer's position at the window's start.
class RecordStream final : public Stream {
 public:
  RecordStream(const Files& files, PieceCache& cache, const StreamStart& start,
               const std::atomic<bool>& stop)
      : files_(files),
        cache_(cache),
        // A whole-files layout is used only to finish the epoch that was saved with it.
        layout_(FilePieces::IsWholeFiles(start.layout) ? nullptr : start.layout),
        seed_(start.seed),
        epochs_(start.epochs),
        stop_(stop),
        ahead_{.epoch = start.epoch} {}

  absl::Status GoTo(std::span<const int64_t> bookmark, const Layout& layout) {
    if (bookmark.size() < 2 || bookmark[0] < 0 || bookmark[1] < 0) return BadBookmark();
    CONVOY_RETURN_IF_ERROR(
        BeginEpoch(layout_ ? cache_.Get(files_, layout_, stop_)
                           : FilePieces::Restore(files_.list, files_.options.read, layout, stop_)));
    CONVOY_RETURN_IF_ERROR(mixer_->GoTo(bookmark.subspan(2), stop_));
    BeginWindow(ahead_.epoch, bookmark[0]);
    CONVOY_RETURN_IF_ERROR(EnterNextWindow());
    taken_ = std::min(bookmark[1], window_.size());
    return absl::OkStatus();
  }

  absl::StatusOr<Drawn> Draw(int64_t count) override {
    Drawn drawn;
    auto& records = std::get<std::vector<Record>>(drawn.samples);
    records.reserve(count);
    while (std::ssize(records) < count) {
      if (taken_ < window_.size()) {
        TakeUpTo(count, records);
        drawn.memory.push_back(window_.store);
      } else if (std::exchange(window_.ends_epoch, false)) {
        break;
      } else {
        CONVOY_RETURN_IF_ERROR(EnterNextWindow());
        drawn.damage.Add(window_.damage);
      }
    }
    drawn.after = {window_.number, taken_};
    drawn.after.insert(drawn.after.end(), window_.start.begin(), window_.start.end());
    drawn.layout = window_.layout;
    ReadAhead(count);
    return drawn;
  }

 private:
  void TakeUpTo(int64_t count, std::vector<Record>& records) {
    const std::vector<Record>& all = window_.store->records();
    const Permutation order(all.size(), Mix(seed_, window_.number), window_.epoch);
    for (; taken_ < window_.size() && std::ssize(records) < count; ++taken_) {
      records.push_back(all[files_.shuffle ? order[taken_] : taken_]);
    }
  }

  absl::Status BeginEpoch(const absl::StatusOr<std::shared_ptr<const FilePieces>>& pieces) {
    CONVOY_RETURN_IF_ERROR(pieces.status());
    mixer_.emplace(files_.list, files_.options.read, *pieces, files_.shuffle, seed_, ahead_.epoch);
    BeginWindow(ahead_.epoch, 0);
    return absl::OkStatus();
  }

  void BeginWindow(int64_t epoch, int64_t number) {
    ahead_ = {.epoch = epoch, .number = number, .layout = mixer_->layout()};
    mixer_->AppendPlace(ahead_.start);
  }

  absl::Status EnterNextWindow() {
    window_.store.reset();
    while (!ahead_.is_complete) {
      if (stop_) return absl::CancelledError();
      ReadRecord();
    }
    if (ahead_.error) return ahead_.error->ToStatus();
    window_ = std::move(ahead_);
    window_.damage = mixer_->TakeDamage();
    taken_ = 0;
    if (window_.ends_epoch) {
      mixer_.reset();
      ahead_ = {.epoch = window_.epoch + 1};
    } else {
      BeginWindow(window_.epoch, window_.number + 1);
    }
    return absl::OkStatus();
  }

  void ReadAhead(int64_t count) {
    if (epochs_ && ahead_.epoch >= *epochs_) return;
    // Batches in flight still use the previous window's store. Wait until it is free instead of
    // allocating a third, and then catch up.
    if (!ahead_.store && stores_lent_ >= 2 && !pool_->has_spare()) return;
    for (int64_t i = 0; i < 2 * count && ahead_.size() < taken_; ++i) {
      if (ahead_.is_complete || stop_) break;
      ReadRecord();
    }
  }

  void ReadRecord() {
    if (!mixer_) {
      if (const absl::Status begun = BeginEpoch(cache_.Get(files_, layout_, stop_)); !begun.ok()) {
        ahead_.error = Failure::From(begun);
        ahead_.is_complete = true;
        return;
      }
    }
    if (!ahead_.store) {
      ahead_.store = pool_->Lend();
      ++stores_lent_;
    }
    const absl::StatusOr<Record> record = mixer_->Next();
    if (record.ok()) {
      ahead_.store->Add(*record);
    } else if (IsEndOfInput(record.status())) {
      ahead_.ends_epoch = true;
    } else {
      ahead_.error = Failure::From(record.status());
    }
    ahead_.is_complete = !record.ok() || ahead_.size() >= files_.options.window_records ||
                         std::cmp_greater_equal(ahead_.store->bytes(), files_.options.window_bytes);
  }

  const Files& files_;
  PieceCache& cache_;
  const Layout layout_;
  const uint64_t seed_;
  const std::optional<int64_t> epochs_;
  const std::atomic<bool>& stop_;
  const std::shared_ptr<StorePool> pool_ = std::make_shared<StorePool>();
  int64_t stores_lent_ = 0;
  std::optional<FileMixer> mixer_;  // The mixer for the epoch of `ahead_`, once that has begun.
  Window window_;
  int64_t taken_ = 0;
  Window ahead_;
};

// Hashes the options and the files' names and sizes. It leaves out the folders, since the data may
// be moved, or have a different path on another host.
uint64_t FingerprintOf(const Files& files, int open_files) {
  const RecordFiles& options = files.options;
  uint64_t sum =
      Mix(options.window_records, options.window_bytes, open_files, files.shuffle ? 1 : 0);
  for (const ListedFile& file : files.list) {
    const std::string name = std::filesystem::path(file.path).filename();
    sum = Mix(sum, Crc32c(std::as_bytes(std::span(name))), file.size);
  }
  return sum;
}

Files PartOf(Files files, size_t part, size_t parts) {
  std::vector<ListedFile> all = std::exchange(files.list, {});
  for (size_t i = part; i < all.size(); i += parts) files.list.push_back(std::move(all[i]));
  return files;
}

class RecordSource final : public Source {
 public:
  RecordSource(Files files, uint64_t fingerprint_of_whole, uint64_t fingerprint_of_content)
      : files_(std::move(files)),
        fingerprint_of_whole_(fingerprint_of_whole),
        fingerprint_of_content_(fingerprint_of_content) {}

  uint64_t fingerprint() const override { return FingerprintOf(files_, files_.options.open_files); }
  uint64_t fingerprint_of_content() const override { return fingerprint_of_content_; }
  uint64_t fingerprint_of_whole() const override { return fingerprint_of_whole_; }

  // A checkpoint without a layout records `open_files` only in its fingerprint, so try the current
  // value and the default that such checkpoints use.
  Layout ImpliedLayout(uint64_t saved_fingerprint) const override {
    constexpr int kDefaultWithoutLayouts = 16;
    for (const int open_files : {files_.options.open_files, kDefaultWithoutLayouts}) {
      if (FingerprintOf(files_, open_files) != saved_fingerprint) continue;
      return FilePieces::WholeFiles(open_files);
    }
    return nullptr;
  }

  absl::StatusOr<std::unique_ptr<Stream>> Open(const StreamStart& start,
                                               const std::atomic<bool>& stop) const override {
    auto stream = std::make_unique<RecordStream>(files_, cache_, start, stop);
    if (!start.bookmark.empty()) CONVOY_RETURN_IF_ERROR(stream->GoTo(start.bookmark, start.layout));
    return stream;
  }

 private:
  const Files files_;
  const uint64_t fingerprint_of_whole_;
  const uint64_t fingerprint_of_content_;
  mutable PieceCache cache_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Source>> MakeRecordSource(std::vector<ListedFile> files,
                                                               RecordFiles options, bool shuffle,
                                                               int part, int parts) {
  if (!shuffle) {
    options.open_files = 1;
    options.window_records = std::min<int64_t>(options.window_records, 1024);
  }
  Files all{std::move(files), std::move(options), shuffle};
  const uint64_t of_whole = FingerprintOf(all, all.options.open_files);
  Files own = PartOf(std::move(all), part, parts);
  CONVOY_ASSIGN_OR_RETURN(const uint64_t of_content, FingerprintOfContent(own.list));
  return std::make_shared<RecordSource>(std::move(own), of_whole, of_content);
}

}  // namespace convoy
