#include <algorithm>
#include <optional>
#include <utility>

#include "convoy/input/interleaving.h"
#include "convoy/input/permutation.h"
#include "core/internal/activity.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"
#include "input/shards/interleaver.h"

namespace convoy {
namespace {

using detail::WindowSamples;

// Recycles the memory of windows, since allocating it afresh costs more than reading the samples.
// What was lent returns to the pool when its last reference goes, on any thread.
class WindowPool : public std::enable_shared_from_this<WindowPool> {
 public:
  explicit WindowPool(detail::MakeWindowSamples make) : make_(make) {}

  std::shared_ptr<WindowSamples> Lend() {
    MutexLock lock(mutex_);
    std::unique_ptr<WindowSamples> samples = std::move(spare_);
    lock.Unlock();
    if (!samples) samples = make_();
    samples->Clear();
    return {samples.release(), [self = shared_from_this()](WindowSamples* used) {
              const MutexLock return_lock(self->mutex_);
              self->spare_.reset(used);
            }};
  }

  bool has_spare() const {
    const MutexLock lock(mutex_);
    return spare_ != nullptr;
  }

 private:
  const detail::MakeWindowSamples make_;
  mutable Mutex mutex_;
  std::unique_ptr<WindowSamples> spare_ ABSL_GUARDED_BY(mutex_);
};

// A shuffle window: consecutive samples that are shuffled among themselves.
struct Window {
  int64_t epoch = 0;
  int64_t number = 0;  // The window's index within its epoch.
  Bookmark start;      // The interleaver's position before the window's first sample.
  Layout layout;
  std::shared_ptr<WindowSamples> samples;
  int64_t size = 0;
  bool is_complete = false;
  bool ends_epoch = false;
  Damage damage;
  std::optional<Failure> error;  // A read error, reported only once the window is needed.
};

// While the stream hands out one window, it fills the next at the same pace, so that no batch waits
// for a whole window to be read. Its bookmark is the window's number, how many of the window's
// samples have been taken, and the interleaver's position at the window's start.
class WindowStream final : public Stream<void*> {
 public:
  WindowStream(Interleaving options, detail::MakeWindowSamples make_samples,
               const StreamStart& start, const std::atomic<bool>& stop)
      : options_(std::move(options)),
        seed_(start.seed),
        epochs_(start.epochs),
        stop_(stop),
        pool_(std::make_shared<WindowPool>(make_samples)),
        ahead_{.epoch = start.epoch} {}

  absl::Status GoTo(std::span<const int64_t> bookmark) {
    if (bookmark.size() < 2 || bookmark[0] < 0 || bookmark[1] < 0) return BadBookmark();
    CONVOY_RETURN_IF_ERROR(BeginEpoch(/*resumes=*/true));
    CONVOY_RETURN_IF_ERROR(interleaver_->GoTo(bookmark.subspan(2), *pool_->Lend(), stop_));
    BeginWindow(ahead_.epoch, bookmark[0]);
    CONVOY_RETURN_IF_ERROR(EnterNextWindow());
    taken_ = std::min(bookmark[1], window_.size);
    return absl::OkStatus();
  }

  absl::StatusOr<Drawn<void*>> Draw(int64_t count) override {
    Drawn<void*> drawn;
    drawn.samples.reserve(count);
    while (std::ssize(drawn.samples) < count) {
      if (taken_ < window_.size) {
        TakeUpTo(count, drawn.samples);
        drawn.memory.push_back(window_.samples);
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
  void TakeUpTo(int64_t count, std::vector<void*>& samples) {
    const Permutation order(window_.size, HashOfNumbers(seed_, window_.number), window_.epoch);
    for (; taken_ < window_.size && std::ssize(samples) < count; ++taken_) {
      const int64_t index = options_.shuffle ? static_cast<int64_t>(order[taken_]) : taken_;
      samples.push_back(window_.samples->At(index));
    }
  }

  absl::Status BeginEpoch(bool resumes) {
    CONVOY_ASSIGN_OR_RETURN(EpochPlan plan, options_.plan(ahead_.epoch, resumes));
    interleaver_.emplace(std::move(plan), seed_, ahead_.epoch);
    BeginWindow(ahead_.epoch, 0);
    return absl::OkStatus();
  }

  void BeginWindow(int64_t epoch, int64_t number) {
    ahead_ = {.epoch = epoch, .number = number, .layout = interleaver_->layout()};
    interleaver_->AppendPlace(ahead_.start);
  }

  absl::Status EnterNextWindow() {
    window_.samples.reset();
    while (!ahead_.is_complete) {
      if (stop_) return absl::CancelledError();
      ActivityScope::Progress();  // Filling a window from slow storage must not count as a hang.
      ExtendWindowAhead();
    }
    if (ahead_.error) return ahead_.error->ToStatus();
    window_ = std::move(ahead_);
    window_.damage = interleaver_->TakeDamage();
    taken_ = 0;
    if (window_.ends_epoch) {
      interleaver_.reset();
      ahead_ = {.epoch = window_.epoch + 1};
    } else {
      BeginWindow(window_.epoch, window_.number + 1);
    }
    return absl::OkStatus();
  }

  void ReadAhead(int64_t count) {
    if (epochs_ && ahead_.epoch >= *epochs_) return;
    // Batches in flight still use the previous window's memory. Wait until it is free instead of
    // allocating a third, and then catch up.
    if (!ahead_.samples && windows_lent_ >= 2 && !pool_->has_spare()) return;
    for (int64_t i = 0; i < 2 * count && ahead_.size < taken_; ++i) {
      if (ahead_.is_complete || stop_) break;
      ExtendWindowAhead();
    }
  }

  absl::Status ReadSample() {
    if (!interleaver_) CONVOY_RETURN_IF_ERROR(BeginEpoch(/*resumes=*/false));
    if (!ahead_.samples) {
      ahead_.samples = pool_->Lend();
      ++windows_lent_;
    }
    return interleaver_->ReadInto(*ahead_.samples);
  }

  void ExtendWindowAhead() {
    const absl::Status read = CatchExceptions([this] { return ReadSample(); });
    if (read.ok()) {
      ++ahead_.size;
    } else if (interleaver_ && IsEndOfInput(read)) {
      ahead_.ends_epoch = true;
    } else {
      ahead_.error = Failure::From(read);
    }
    ahead_.is_complete =
        !read.ok() || ahead_.size >= options_.window_samples ||
        std::cmp_greater_equal(ahead_.samples->memory().size(), options_.window_bytes);
  }

  const Interleaving options_;
  const uint64_t seed_;
  const std::optional<int64_t> epochs_;
  const std::atomic<bool>& stop_;
  const std::shared_ptr<WindowPool> pool_;
  int64_t windows_lent_ = 0;
  std::optional<Interleaver> interleaver_;  // That of the epoch of `ahead_`, once it has begun.
  Window window_;
  int64_t taken_ = 0;
  Window ahead_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Stream<void*>>> detail::OpenWindows(Interleaving interleaving,
                                                                   MakeWindowSamples make_samples,
                                                                   const StreamStart& start,
                                                                   const std::atomic<bool>& stop) {
  auto stream = std::make_unique<WindowStream>(std::move(interleaving), make_samples, start, stop);
  if (!start.bookmark.empty()) CONVOY_RETURN_IF_ERROR(stream->GoTo(start.bookmark));
  return stream;
}

}  // namespace convoy
