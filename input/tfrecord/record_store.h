// Memory for records that must outlive their reader's buffer.
#pragma once

#include <vector>

#include "convoy/input/records.h"

namespace convoy {

// Holds copies of records, in blocks that are reused after Clear.
class RecordStore {
 public:
  // Copies the record's bytes, but not the name of its file.
  void Add(Record record) {
    const size_t size = record.bytes.size();
    std::vector<char>& block = size > kBlockBytes / 8 ? large_.emplace_back() : BlockWithRoom(size);
    block.insert(block.end(), record.bytes.begin(), record.bytes.end());
    record.bytes = {block.data() + block.size() - size, size};
    records_.push_back(record);
    bytes_ += size;
  }

  void Clear() {
    for (std::vector<char>& block : blocks_) block.clear();
    large_.clear();
    records_.clear();
    current_ = bytes_ = 0;
  }

  const std::vector<Record>& records() const { return records_; }
  size_t bytes() const { return bytes_; }

 private:
  static constexpr size_t kBlockBytes = 256 << 10;

  std::vector<char>& BlockWithRoom(size_t size) {
    if (!blocks_.empty() && blocks_[current_].size() + size > kBlockBytes) ++current_;
    if (current_ == blocks_.size()) blocks_.emplace_back().reserve(kBlockBytes);
    return blocks_[current_];
  }

  std::vector<std::vector<char>> blocks_;
  size_t current_ = 0;
  std::vector<std::vector<char>> large_;  // Each holds one large record.
  std::vector<Record> records_;
  size_t bytes_ = 0;
};

}  // namespace convoy
