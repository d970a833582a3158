#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "convoy/core/tensor.h"

namespace convoy {

// Memory in whole pages, as direct I/O needs it. It grows without copying, so there is never a
// second copy of the state, and keeps its pages between uses, so a save does not wait for new ones.
class PageBuffer {
 public:
  PageBuffer() = default;
  PageBuffer(const PageBuffer&) = delete;
  PageBuffer& operator=(const PageBuffer&) = delete;
  ~PageBuffer();

  // Makes room for at least `size` bytes. Keeps the contents, but may move them.
  absl::Status Reserve(size_t size);

  // Gives the system back the pages after the first `size` bytes.
  void ReleaseFrom(size_t size);

  std::span<std::byte> bytes(size_t offset, size_t size) const { return {data_ + offset, size}; }

 private:
  std::byte* data_ = nullptr;
  size_t capacity_ = 0;
};

// Bytes in the form that collectives take.
inline TensorView AsTensor(std::span<std::byte> bytes) {
  return {bytes.data(), {DType::kU8, {std::ssize(bytes)}}};
}

}  // namespace convoy
