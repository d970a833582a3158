#include "checkpoint/internal/page_buffer.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"

namespace convoy {
namespace {

constexpr size_t kHugePage = 2 << 20;

size_t RoundUpToHugePages(size_t size) { return (size + kHugePage - 1) / kHugePage * kHugePage; }

}  // namespace

PageBuffer::~PageBuffer() {
  if (data_ != nullptr) munmap(data_, capacity_);
}

absl::Status PageBuffer::Reserve(size_t size) {
  if (data_ != nullptr && size <= capacity_) return absl::OkStatus();
  // The spare capacity costs only address space until something writes to it.
  const size_t capacity = RoundUpToHugePages(size + (size / 8) + 1);
  // mremap could choose the new address range itself, but ThreadSanitizer would not notice that the
  // range has a new owner. It does notice an mmap.
  void* data = mmap(nullptr, capacity, data_ == nullptr ? PROT_READ | PROT_WRITE : PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data != MAP_FAILED && data_ != nullptr) {
    data = mremap(data_, capacity_, capacity, MREMAP_MAYMOVE | MREMAP_FIXED, data);
  }
  if (data == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Out of memory: a checkpoint needs a buffer of ", size, " bytes"));
  }
  // Huge pages spare the first copy most of its page faults, and allow larger disk requests. This
  // is only a hint.
  if (capacity > kHugePage) madvise(data, capacity, MADV_HUGEPAGE);
  data_ = static_cast<std::byte*>(data);
  capacity_ = capacity;
  return absl::OkStatus();
}

void PageBuffer::ReleaseFrom(size_t size) {
  const size_t kept = RoundUpToHugePages(size);
  if (kept < capacity_) madvise(data_ + kept, capacity_ - kept, MADV_DONTNEED);
}

}  // namespace convoy
