// A growable, page-aligned buffer, which holds a checkpoint's data while it is saved or restored.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"

namespace convoy {

// Owns whole pages of memory, as direct I/O requires. It grows by remapping its pages, so growing
// never makes a second copy of the state. It keeps its pages between uses, so a save does not wait
// for page faults. Not thread-safe.
class PageBuffer {
 public:
  PageBuffer() = default;
  PageBuffer(const PageBuffer&) = delete;
  PageBuffer& operator=(const PageBuffer&) = delete;
  ~PageBuffer();

  // Makes room for at least `size` bytes. Keeps the contents, but may move them.
  absl::Status Reserve(size_t size);

  // Returns the pages after the first `size` bytes to the operating system.
  void ReleaseFrom(size_t size);

  std::span<std::byte> bytes(size_t offset, size_t size) const { return {data_ + offset, size}; }

 private:
  std::byte* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace convoy
