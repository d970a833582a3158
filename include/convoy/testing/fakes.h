// A fake clock and a recording logger for tests.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/core/clock.h"
#include "convoy/core/detail/mutex.h"
#include "convoy/core/logger.h"

namespace convoy::test {

// A clock that starts at the Unix epoch and advances only in SleepFor, which returns at once.
// Thread-safe.
class FakeClock final : public Clock {
 public:
  absl::Time Now() const override {
    const detail::MutexLock lock(mutex_);
    return now_;
  }
  void SleepFor(absl::Duration duration) override {
    const detail::MutexLock lock(mutex_);
    now_ += duration;
  }

 private:
  mutable detail::Mutex mutex_;
  absl::Time now_ ABSL_GUARDED_BY(mutex_) = absl::UnixEpoch();
};

// A logger that keeps its messages in memory. Thread-safe.
class RecordingLogger final : public Logger {
 public:
  void Write(Level level, absl::string_view message) override {
    const char* label = "";
    if (level == Level::kWarning) label = "warning: ";
    if (level == Level::kError) label = "error: ";
    const detail::MutexLock lock(mutex_);
    lines_.push_back(absl::StrCat(label, message));
  }

  // The messages so far. Warnings begin with "warning: ", and errors with "error: ".
  std::vector<std::string> lines() const {
    const detail::MutexLock lock(mutex_);
    return lines_;
  }

 private:
  mutable detail::Mutex mutex_;
  std::vector<std::string> lines_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy::test
