// Writes TensorFlow checkpoints that TensorFlow would not, and kinds that the samples lack.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "convoy/core/tensor.h"
#include "core/internal/crc32c.h"
#include "tests/support/files.h"

namespace convoy::test {

inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

template <typename Integer>
std::string Fixed(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

inline std::string MaskedCrc(const std::string& bytes) {
  return Fixed(std::rotr(Crc32c(std::as_bytes(std::span(bytes))), 15) + 0xA282EAD8U);
}

// A LevelDB table with one data block. `alter` sees each block before its checksum is taken.
inline std::string EncodeTable(
    const std::map<std::string, std::string>& entries,
    const std::function<std::string(const std::string&)>& alter = std::identity()) {
  std::string table;
  const auto add_block = [&](const std::map<std::string, std::string>& pairs) {
    std::string block;
    for (const auto& [key, value] : pairs) {
      block += Varint(0) + Varint(key.size()) + Varint(value.size()) + key + value;
    }
    block = alter(block + Fixed<uint32_t>(0) + Fixed<uint32_t>(1)) + '\0';
    std::string handle = Varint(table.size()) + Varint(block.size() - 1);
    table += block + MaskedCrc(block);
    return handle;
  };
  const std::string data = add_block(entries);
  std::string footer = add_block({});
  footer += add_block({{"\xff", data}});
  footer.resize(40);
  return table + footer + Fixed<uint64_t>(0xDB4775248B80FB57);
}

struct Extent {
  int64_t start = 0;
  int64_t length = 0;
};
using Box = std::vector<Extent>;

class TensorFlowWriter {
 public:
  // A tensor of U8, stored as the given boxes of `whole`.
  void AddSliced(const std::string& name, const Shape& shape, const std::vector<Box>& boxes,
                 const std::string& whole) {
    entries_[name] = TypeAndShape(kUint8, shape);
    for (const Box& box : boxes) {
      std::string key = '\0' + name + std::string{0, 1, 1, static_cast<char>(box.size())};
      std::string extents;
      Shape box_shape;
      for (const auto [start, length] : box) {
        key += KeyNumber(start) + KeyNumber(length);
        extents += Message(1, Number(1, start) + Number(2, length));
        box_shape.push_back(length);
      }
      entries_[name] += Message(7, extents);
      const std::string bytes = Gather(whole, shape, box, 0, 0);
      Add(key, TypeAndShape(kUint8, box_shape), bytes, bytes);
    }
  }

  void AddVariants(const std::string& name, const std::vector<std::string>& elements) {
    std::string stored;
    std::string summed;
    for (const std::string& element : elements) {
      summed += Fixed<uint64_t>(element.size()) + element;
      stored += Varint(element.size()) + element + MaskedCrc(summed);
      summed += MaskedCrc(summed);
    }
    Add(name, TypeAndShape(kVariant, {std::ssize(elements)}), stored, summed);
  }

  void Write(const std::filesystem::path& prefix) const {
    WriteFile(prefix.string() + ".index", EncodeTable(entries_));
    WriteFile(prefix.string() + ".data-00000-of-00001", data_);
  }

 private:
  static constexpr int kUint8 = 4;
  static constexpr int kVariant = 21;

  static std::string Number(int field, uint64_t value) {
    return Varint(field << 3) + Varint(value);
  }

  static std::string Message(int field, const std::string& bytes) {
    return Varint((field << 3) | 2) + Varint(bytes.size()) + bytes;
  }

  static std::string TypeAndShape(int dtype, const Shape& shape) {
    std::string dimensions;
    for (const int64_t size : shape) dimensions += Message(2, Number(1, size));
    return Number(1, dtype) + Message(2, dimensions);
  }

  // For numbers below 2^20.
  static std::string KeyNumber(int64_t value) {
    const auto byte = [&](int shift, int mark) { return static_cast<char>(mark | value >> shift); };
    if (value < 64) return {byte(0, 0x80)};
    if (value < 8192) return {byte(8, 0xC0), byte(0, 0)};
    return {byte(16, 0xE0), byte(8, 0), byte(0, 0)};
  }

  static std::string Gather(const std::string& whole, const Shape& shape, const Box& box,
                            size_t axis, int64_t outer) {
    const int64_t first = (outer * shape[axis]) + box[axis].start;
    if (axis + 1 == shape.size()) return whole.substr(first, box[axis].length);
    std::string bytes;
    for (int64_t i = 0; i < box[axis].length; ++i) {
      bytes += Gather(whole, shape, box, axis + 1, first + i);
    }
    return bytes;
  }

  void Add(const std::string& key, const std::string& type_and_shape, const std::string& stored,
           const std::string& summed) {
    entries_[key] = type_and_shape + Number(4, data_.size()) + Number(5, stored.size()) +
                    Varint((6 << 3) | 5) + MaskedCrc(summed);
    data_ += stored;
  }

  std::map<std::string, std::string> entries_ = {{"", Number(1, 1)}};
  std::string data_;
};

}  // namespace convoy::test
