#include "state/loan/write_trap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <utility>

#include "core/internal/mutex.h"

namespace convoy {

struct WriteTrap::Pages {
  bool Contain(const std::byte* address) const {
    return std::ranges::any_of(ranges, [address](std::span<std::byte> range) {
      return std::less_equal()(range.data(), address) &&
             std::less()(address, range.data() + range.size());
    });
  }

  std::vector<std::span<std::byte>> ranges;
  std::function<void()> on_write;
};

namespace {

// A signal's handler belongs to the process, and so does this list. The handler may take locks,
// although one for an asynchronous signal may not: it runs in place of a write to a tensor, and no
// code makes such a write while it holds these locks.
class TrapList {
 public:
  static TrapList& Get() {
    static auto* const kList = new TrapList;  // A save may still run while the process exits.
    return *kList;
  }

  static bool HandlerIsInstalled() {
    struct sigaction current{};
    return sigaction(SIGSEGV, nullptr, &current) == 0 && current.sa_sigaction == &OnFault;
  }

  void Add(std::shared_ptr<const WriteTrap::Pages> pages) {
    const MutexLock lock(mutex_);
    traps_.push_back(std::move(pages));
  }

  void Remove(const std::shared_ptr<const WriteTrap::Pages>& pages) {
    const MutexLock lock(mutex_);
    ++removed_;
    std::erase(traps_, pages);
  }

 private:
  TrapList() {
    struct sigaction action{};
    action.sa_sigaction = &OnFault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier_);
  }

  static void OnFault(int number, siginfo_t* info, void* context) {
    const int saved_errno = errno;
    TrapList& list = Get();
    if (info->si_code != SEGV_ACCERR || !list.Spring(static_cast<std::byte*>(info->si_addr))) {
      list.PassOn(number, info, context);
    }
    errno = saved_errno;
  }

  // Returns whether the faulting instruction should be tried again.
  bool Spring(const std::byte* address) {
    if (const auto pages = Find(address)) {
      pages->on_write();
      return true;
    }
    // The trap may have been lifted since the fault. A fault with another cause comes back.
    thread_local uint64_t removed_before = 0;
    const uint64_t removed = removed_;
    return std::exchange(removed_before, removed) != removed;
  }

  std::shared_ptr<const WriteTrap::Pages> Find(const std::byte* address) {
    const MutexLock lock(mutex_);
    const auto found =
        std::ranges::find_if(traps_, [&](const auto& pages) { return pages->Contain(address); });
    return found == traps_.end() ? nullptr : *found;
  }

  void PassOn(int number, siginfo_t* info, void* context) const {
    const bool is_function = earlier_.sa_handler != SIG_DFL && earlier_.sa_handler != SIG_IGN;
    if (!is_function || (earlier_.sa_flags & SA_RESETHAND) != 0) {
      // The process is about to end. A fault recurs by itself, and a signal that was sent does not.
      sigaction(number, &earlier_, nullptr);
      if (info->si_code <= 0) std::raise(number);
    } else if ((earlier_.sa_flags & SA_SIGINFO) != 0) {
      earlier_.sa_sigaction(number, info, context);
    } else {
      earlier_.sa_handler(number);
    }
  }

  struct sigaction earlier_{};
  Mutex mutex_;
  std::vector<std::shared_ptr<const WriteTrap::Pages>> traps_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> removed_ = 0;
};

std::span<std::byte> WholePagesIn(std::span<const std::byte> range) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* first = const_cast<std::byte*>(range.data());
  size_t size = range.size();
  if (std::align(page, page, first, size) == nullptr) return {};
  return {static_cast<std::byte*>(first), size / page * page};
}

}  // namespace

bool WriteTrap::IsAvailable() {
  TrapList::Get();
  return TrapList::HandlerIsInstalled();
}

std::unique_ptr<WriteTrap> WriteTrap::Set(const std::vector<std::span<const std::byte>>& ranges,
                                          std::function<void()> on_write) {
  if (!IsAvailable()) return nullptr;
  auto pages = std::make_shared<Pages>(Pages{.on_write = std::move(on_write)});
  for (const std::span<const std::byte> range : ranges) {
    if (const std::span whole = WholePagesIn(range); !whole.empty()) pages->ranges.push_back(whole);
  }
  std::unique_ptr<WriteTrap> trap(new WriteTrap(pages));
  for (const std::span<std::byte> range : pages->ranges) {
    if (mprotect(range.data(), range.size(), PROT_READ) != 0) return nullptr;
  }
  return trap;
}

WriteTrap::WriteTrap(std::shared_ptr<const Pages> pages) : pages_(std::move(pages)) {
  TrapList::Get().Add(pages_);
}

void WriteTrap::Lift() {
  if (std::exchange(is_lifted_, true)) return;
  for (const std::span<std::byte> range : pages_->ranges) {
    mprotect(range.data(), range.size(), PROT_READ | PROT_WRITE);
  }
  TrapList::Get().Remove(pages_);
}

}  // namespace convoy
