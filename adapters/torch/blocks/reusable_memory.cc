#include "adapters/torch/blocks/reusable_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <torch/version.h>

#include <cstdlib>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/internal/mutex.h"

namespace convoy {
namespace {

// Aligns large allocations by itself, and leaves the others to libtorch's allocator.
class ReusingAllocator final : public c10::Allocator {
 public:
  static ReusingAllocator& Get() {
    static auto* const kAllocator = new ReusingAllocator;  // Tensors are freed until the very end.
    return *kAllocator;
  }

#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 203
  c10::DataPtr allocate(size_t bytes) override { return Allocate(bytes); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
#else
  c10::DataPtr allocate(size_t bytes) const override { return Get().Allocate(bytes); }
#endif
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }

 private:
  static constexpr size_t kLargeBytes = 64 << 10;

  c10::DataPtr Allocate(size_t bytes) {
    size_t room = bytes + c10::gAlignment;
    void* const start = bytes >= kLargeBytes && room > bytes ? std::malloc(room) : nullptr;
    // If memory has run out, this also throws libtorch's usual error.
    if (start == nullptr) return c10::GetDefaultCPUAllocator()->allocate(bytes);
    void* data = start;
    std::align(c10::gAlignment, bytes, data, room);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    const MutexLock lock(mutex_);
    starts_[data] = start;
    return {data, data, &Free, c10::Device(c10::kCPU)};
  }

  // As the raw deleter, it also gets memory that libtorch's allocator has handed out.
  static void Free(void* data) {
    void* const start = Get().TakeStartOf(data);
    if (start == nullptr) return c10::GetDefaultCPUAllocator()->raw_deallocate(data);
    c10::profiledCPUMemoryReporter().Delete(data);
    std::free(start);
  }

  void* TakeStartOf(void* data) {
    const MutexLock lock(mutex_);
    const auto entry = starts_.extract(data);
    return entry ? entry.mapped() : nullptr;
  }

  Mutex mutex_;
  std::unordered_map<void*, void*> starts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void MakeFreedTensorsReusable() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (c10::GetCPUAllocator() != c10::GetDefaultCPUAllocator()) return;
    c10::SetCPUAllocator(&ReusingAllocator::Get());
  });
}

}  // namespace convoy
