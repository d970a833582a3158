#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "absl/time/time.h"
#include "core/activity.h"
#include "core/environment.h"

namespace convoy {

// What a rank tells the job's arbiter about itself. Thread-safe.
class Vitals {
 public:
  const std::shared_ptr<ActivityTracker>& activity() const { return activity_; }

  void set_hang_timeout(absl::Duration timeout) {
    const std::scoped_lock lock(mutex_);
    hang_timeout_ = timeout;
  }
  void set_startup_timeout(absl::Duration timeout) {
    const std::scoped_lock lock(mutex_);
    startup_timeout_ = timeout;
  }

  std::filesystem::path run_dir() const {
    const std::scoped_lock lock(mutex_);
    return FromEnvironment("CONVOY_RUN_DIR").value_or(run_dir_);
  }
  void set_run_dir(const std::filesystem::path& directory) {
    const std::scoped_lock lock(mutex_);
    run_dir_ = directory;
  }

 private:
  const std::shared_ptr<ActivityTracker> activity_ = std::make_shared<ActivityTracker>();
  mutable std::mutex mutex_;
  absl::Duration hang_timeout_ = absl::Minutes(10);
  absl::Duration startup_timeout_ = absl::Hours(2);
  std::filesystem::path run_dir_;
};

}  // namespace convoy
