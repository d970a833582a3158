#include "checkpoint/import/leveldb_table.h"

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "leveldb/env.h"
#include "leveldb/iterator.h"
#include "leveldb/options.h"
#include "leveldb/table.h"

namespace convoy {
namespace {

constexpr size_t kFooterBytes = 48;
// Each block is followed by its compression type and its checksum.
constexpr size_t kTrailerBytes = 5;
constexpr absl::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

// Keys share prefixes only within groups of 16, so the keys of a valid table expand to at most 16
// times the file's size. This limit leaves a margin above that.
constexpr size_t kMaxKeyGrowth = 32;

// LevelDB trusts the lengths in a file: it allocates the size that a block handle claims before it
// reads, and it adds an entry's lengths in 32 bits, which can overflow. The functions from here to
// HasSoundLengths therefore check every length before LevelDB sees it.

std::optional<uint64_t> TakeVarint(absl::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

uint32_t Fixed32At(absl::string_view bytes, size_t offset) {
  uint32_t value = 0;
  std::memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

// Consumes one block handle from `handles`, and returns the block of `table` that it points to.
std::optional<absl::string_view> TakeBlock(absl::string_view& handles, absl::string_view table) {
  const std::optional<uint64_t> offset = TakeVarint(handles);
  const std::optional<uint64_t> size = TakeVarint(handles);
  const size_t limit = table.size() - kTrailerBytes;
  if (!offset || !size || *offset > limit || *size > limit - *offset) return std::nullopt;
  const bool compressed = table[*offset + *size] != 0;
  return compressed ? std::nullopt : std::optional(table.substr(*offset, *size));
}

// Returns the values in a block, or nullopt if it is malformed. A block consists of its entries,
// the offsets of its restart points, and the number of those offsets.
std::optional<std::vector<absl::string_view>> BlockValues(absl::string_view block) {
  if (block.size() < 8) return std::nullopt;
  const size_t restarts = Fixed32At(block, block.size() - 4);
  if (restarts == 0 || restarts >= block.size() / 4) return std::nullopt;
  absl::string_view entries = block.substr(0, block.size() - (4 * (restarts + 1)));
  if (Fixed32At(block, entries.size()) != 0) return std::nullopt;

  std::vector<absl::string_view> values;
  while (!entries.empty()) {
    const std::optional<uint64_t> shared = TakeVarint(entries);
    const std::optional<uint64_t> key = TakeVarint(entries);
    const std::optional<uint64_t> value = TakeVarint(entries);
    if (!shared || !key || !value || *key > entries.size() || *value > entries.size() - *key) {
      return std::nullopt;
    }
    values.push_back(entries.substr(*key, *value));
    entries.remove_prefix(*key + *value);
  }
  return values;
}

bool HasSoundLengths(absl::string_view table) {
  absl::string_view footer = table.substr(table.size() - kFooterBytes);
  const std::optional<absl::string_view> meta_index = TakeBlock(footer, table);
  const std::optional<absl::string_view> index = TakeBlock(footer, table);
  if (!meta_index || !index) return false;
  const auto handles = BlockValues(*index);
  if (!handles) return false;
  const char* previous_end = table.data();
  for (absl::string_view handle : *handles) {
    const std::optional<absl::string_view> block = TakeBlock(handle, table);
    if (!block || block->data() < previous_end || !BlockValues(*block)) return false;
    previous_end = block->data() + block->size();
  }
  return true;
}

class MemoryFile final : public leveldb::RandomAccessFile {
 public:
  explicit MemoryFile(absl::string_view bytes) : bytes_(bytes) {}

  leveldb::Status Read(uint64_t offset, size_t size, leveldb::Slice* result,
                       char* /*scratch*/) const override {
    const absl::string_view part = absl::ClippedSubstr(bytes_, offset, size);
    *result = leveldb::Slice(part.data(), part.size());
    return leveldb::Status::OK();
  }

 private:
  absl::string_view bytes_;
};

}  // namespace

absl::StatusOr<std::map<std::string, std::string>> ReadLevelDbTable(absl::string_view bytes) {
  if (bytes.size() < kFooterBytes || !absl::EndsWith(bytes, kTableMagic)) {
    return absl::DataLossError("it is cut off, or is no LevelDB table");
  }
  if (!HasSoundLengths(bytes)) return absl::DataLossError("a block is malformed or compressed");

  MemoryFile file(bytes);
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened = nullptr;
  const leveldb::Status status = leveldb::Table::Open(options, &file, bytes.size(), &opened);
  if (!status.ok()) return absl::DataLossError(status.ToString());
  const std::unique_ptr<leveldb::Table> table(opened);

  leveldb::ReadOptions read_options;
  read_options.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> entry(table->NewIterator(read_options));
  std::map<std::string, std::string> entries;
  size_t key_bytes = 0;
  for (entry->SeekToFirst(); entry->Valid(); entry->Next()) {
    key_bytes += entry->key().size();
    if (key_bytes > kMaxKeyGrowth * bytes.size()) {
      return absl::DataLossError("its keys are far longer than the file");
    }
    if (!entries.emplace(entry->key().ToString(), entry->value().ToString()).second) {
      return absl::DataLossError("a key occurs twice");
    }
  }
  // The iterator skips a corrupt block, and reports it only through its status.
  if (!entry->status().ok()) return absl::DataLossError(entry->status().ToString());
  return entries;
}

}  // namespace convoy
