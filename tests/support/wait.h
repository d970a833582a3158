// Lets a test wait for a condition instead of sleeping for a fixed time.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace convoy::test {

// Polls until `condition` holds. Returns false if it still does not after `timeout`.
[[nodiscard]] inline bool WaitUntil(const std::function<bool()>& condition,
                                    std::chrono::seconds timeout = std::chrono::seconds(60)) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace convoy::test
