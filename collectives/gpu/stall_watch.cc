#include "collectives/gpu/stall_watch.h"

#include <utility>

#include "core/internal/macros.h"

namespace convoy {

void StallWatch::NoteWork(std::shared_ptr<GpuEvent> end) {
  const MutexLock lock(mutex_);
  end_of_work_.swap(end);
}

absl::Status StallWatch::MakeWait(GpuStream stream, std::shared_ptr<GpuEvent> done) {
  std::shared_ptr<GpuEvent> begin = TakeSpareEvent();
  if (begin) {
    CONVOY_RETURN_IF_ERROR(begin->RecordAgain(stream));
  } else {
    CONVOY_ASSIGN_OR_RETURN(begin, gpu_.Record(stream));
  }
  CONVOY_RETURN_IF_ERROR(done->Precede(stream));
  const MutexLock lock(mutex_);
  waits_.push_back({.begin = std::move(begin), .end = std::move(done)});
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Phase>> StallWatch::Sample() {
  // A stream gets to its waits in order, so only the first one can hold it up.
  CONVOY_ASSIGN_OR_RETURN(const std::optional<Wait> wait, FirstOpenWait());
  if (wait) {
    CONVOY_ASSIGN_OR_RETURN(const bool is_stalled, wait->begin->HasPassed());
    return std::optional(is_stalled ? Phase::kCommunication : Phase::kGpuCompute);
  }
  std::shared_ptr<GpuEvent> end_of_work;
  {
    const MutexLock lock(mutex_);
    end_of_work = end_of_work_;
  }
  if (!end_of_work) return std::optional<Phase>();
  CONVOY_ASSIGN_OR_RETURN(const bool is_done, end_of_work->HasPassed());
  return is_done ? std::nullopt : std::optional(Phase::kGpuCompute);
}

std::shared_ptr<GpuEvent> StallWatch::TakeSpareEvent() {
  const MutexLock lock(mutex_);
  if (spare_events_.empty()) return nullptr;
  std::shared_ptr<GpuEvent> event = std::move(spare_events_.back());
  spare_events_.pop_back();
  return event;
}

std::optional<StallWatch::Wait> StallWatch::WaitAt(size_t index) {
  const MutexLock lock(mutex_);
  return index < waits_.size() ? std::optional(waits_[index]) : std::nullopt;
}

absl::StatusOr<std::optional<StallWatch::Wait>> StallWatch::FirstOpenWait() {
  size_t over = 0;
  std::optional<Wait> wait = WaitAt(0);
  for (; wait; wait = WaitAt(++over)) {
    CONVOY_ASSIGN_OR_RETURN(const bool has_ended, wait->end->HasPassed());
    if (!has_ended) break;
  }
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < over; ++i) spare_events_.push_back(std::move(waits_[i].begin));
  waits_.erase(waits_.begin(), waits_.begin() + static_cast<std::ptrdiff_t>(over));
  return wait;
}

}  // namespace convoy
