#include <algorithm>

#include "convoy/input/shard_reader.h"

namespace convoy {

absl::string_view SampleMemory::Copy(absl::string_view bytes) {
  const std::span<char> copy = Allocate(bytes.size());
  std::ranges::copy(bytes, copy.begin());
  return {copy.data(), copy.size()};
}

void SampleMemory::Clear() {
  large_.clear();
  blocks_in_use_ = used_of_last_ = size_ = 0;
}

void* SampleMemory::AllocateBytes(size_t size, size_t alignment) {
  // A block holds dozens of photographs. The pages that small data does not reach cost nothing.
  constexpr size_t kBlockBytes = 4 << 20;
  size_ += size;
  if (size > kBlockBytes / 8) {
    return large_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(size)).get();
  }
  size_t begin = (used_of_last_ + alignment - 1) & ~(alignment - 1);
  if (blocks_in_use_ == 0 || begin + size > kBlockBytes) {
    if (blocks_in_use_ == blocks_.size()) {
      blocks_.push_back(std::make_unique_for_overwrite<std::byte[]>(kBlockBytes));
    }
    ++blocks_in_use_;
    begin = 0;
  }
  used_of_last_ = begin + size;
  return blocks_[blocks_in_use_ - 1].get() + begin;
}

}  // namespace convoy
