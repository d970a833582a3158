// The coroutine type in which collectives are written, and the allocator for its frames.

#pragma once

#include <algorithm>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

namespace convoy {

// The base of classes whose methods return Tasks. It keeps their coroutine frames for reuse, so
// that a collective allocates nothing. It must outlive the tasks. Not thread-safe.
class TaskOwner {
 private:
  friend class Task;

  // Each block begins with this prefix, which is followed by a coroutine's frame.
  struct alignas(std::max_align_t) Prefix {
    size_t size = 0;
    bool in_use = false;
  };

  void* TakeFrame(size_t size) {
    auto block = std::ranges::find_if(
        blocks_, [size](const auto& b) { return !b[0].in_use && b[0].size == size; });
    if (block == blocks_.end()) {
      block = blocks_.insert(block, std::vector<Prefix>(2 + (size / sizeof(Prefix))));
    }
    block->front() = {.size = size, .in_use = true};
    return block->data() + 1;
  }
  static void ReturnFrame(void* frame) { (static_cast<Prefix*>(frame) - 1)->in_use = false; }

  std::vector<std::vector<Prefix>> blocks_;
};

// A coroutine that runs only when it is polled. It lets a collective be written top to bottom and
// still never block: it suspends where it would wait for a peer, and destroying it abandons the
// work. A function that returns a Task must be a method of a TaskOwner. A Task may co_await
// another, and exceptions propagate as in ordinary calls.
class [[nodiscard]] Task {
 public:
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static):
  // the language prescribes these members.
  struct promise_type {
    // Unless these are inlined, GCC warns that the templated new and the plain delete do not match.
    [[gnu::always_inline]] static void* operator new(size_t size, TaskOwner& owner,
                                                     const auto&... /*arguments*/) {
      return owner.TakeFrame(size);
    }
    [[gnu::always_inline]] static void operator delete(void* frame) {
      TaskOwner::ReturnFrame(frame);
    }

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
