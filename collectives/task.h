#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace convoy {

// A coroutine that runs only when it is polled. It lets a collective be written top to bottom and
// still never block: it suspends where it would wait for a peer, and destroying it abandons it.
// A Task may co_await another; exceptions pass up as in ordinary calls.
class [[nodiscard]] Task {
 public:
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static):
  // the language prescribes these members.
  struct promise_type {
    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { exception = std::current_exception(); }

    Task* awaited = nullptr;
    std::exception_ptr exception;
  };
  using Handle = std::coroutine_handle<promise_type>;

  bool await_ready() { return Poll(); }
  void await_suspend(Handle caller) { caller.promise().awaited = this; }
  void await_resume() const { RethrowIfFailed(); }
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  // Runs until the coroutine has to wait. Returns whether it has ended.
  bool Poll() {
    promise_type& promise = handle_.promise();
    if (promise.awaited != nullptr && !promise.awaited->Poll()) return false;
    promise.awaited = nullptr;
    handle_.resume();
    return handle_.done();
  }

  void RethrowIfFailed() const {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
  }

 private:
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace convoy
