#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/time.h"

namespace convoy {

// Messages between the threads of one process, in order. Thread-safe.
class Mailbox {
 public:
  void Put(std::string message) {
    const std::scoped_lock lock(mutex_);
    messages_.push_back(std::move(message));
    filled_.notify_one();
  }

  std::optional<std::string> Take(absl::Duration timeout) {
    std::unique_lock lock(mutex_);
    const auto has_message = [this] { return !messages_.empty(); };
    if (!filled_.wait_for(lock, absl::ToChronoNanoseconds(timeout), has_message)) return {};
    std::string message = std::move(messages_.front());
    messages_.pop_front();
    return message;
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<std::string> messages_;
};

}  // namespace convoy
