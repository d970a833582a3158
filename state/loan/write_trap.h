// Stops writes to host memory that nothing announces, such as those through a raw pointer.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace convoy {

// Until a trap is lifted, the whole pages inside its ranges are read-only. A thread that writes to
// one gets a SIGSEGV, whose handler calls the trap's callback and then repeats the write. Any other
// SIGSEGV goes to the handler that the process had before. A system call that is to write to such a
// page fails with EFAULT.
class WriteTrap {
 public:
  // The bytes at each end of a range that may share a page with other data, and so stay writable.
  // No system that convoy runs on has larger pages.
  static constexpr size_t kEdgeBytes = 64 << 10;

  // Installs the handler, the first time. Returns false if the program has replaced it since.
  static bool IsAvailable();

  // Returns null if the system refuses. The memory must stay allocated until the trap is lifted.
  // `on_write` must see to it that it is, and may call Lift itself. It runs in place of the
  // faulting instruction, on any number of threads at once, and must neither throw nor allocate.
  static std::unique_ptr<WriteTrap> Set(const std::vector<std::span<const std::byte>>& ranges,
                                        std::function<void()> on_write);
  WriteTrap(const WriteTrap&) = delete;
  WriteTrap& operator=(const WriteTrap&) = delete;
  ~WriteTrap() { Lift(); }

  // Makes the pages writable again. Only the first call has an effect. It is not thread-safe.
  void Lift();

  struct Pages;

 private:
  explicit WriteTrap(std::shared_ptr<const Pages> pages);

  const std::shared_ptr<const Pages> pages_;
  bool is_lifted_ = false;
};

}  // namespace convoy
