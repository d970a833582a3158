#include "checkpoint/internal/data_file.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/page_buffer.h"
#include "checkpoint/internal/safetensors.h"
#include "core/internal/crc32c.h"
#include "core/internal/finite.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

static_assert(DataFile::kChunkBytes % kChecksumBlockBytes == 0);

StoredTensor Describe(const TensorPart& part, int rank) {
  return {.name = part.name,
          .kind = part.kind,
          .rank = part.kind == TensorKind::kPerRank ? rank : 0,
          .spec = part.spec};
}

int64_t Elements(uint64_t bytes, DType dtype) {
  return static_cast<int64_t>(bytes * 8 / DTypeBits(dtype));
}

// A shard that holds only part of its tensor is stored flat, under a name that gives its range of
// elements, such as "weight[0:128]".
SafetensorsEntry EntryOf(const TensorPart& part, int rank) {
  if (part.bytes.size() == part.spec.bytes()) return {Describe(part, rank).FullName(), part.spec};
  const int64_t first = Elements(part.begin, part.spec.dtype);
  const int64_t count = Elements(part.bytes.size(), part.spec.dtype);
  return {absl::StrCat(part.name, "[", first, ":", first + count, "]"), {part.spec.dtype, {count}}};
}

// Gathers bytes into chunks, and computes their checksums while they are still in the CPU cache.
class Chunker {
 public:
  Chunker(StoredFile& file, const DataFile::Sink& sink, std::span<std::byte> chunk)
      : file_(file), sink_(sink), chunk_(chunk) {}

  // Appends `bytes`, and sets `finite` to false if they hold a NaN or an infinity of `dtype`.
  absl::Status Add(std::span<const std::byte> bytes, DType dtype, bool& finite) {
    while (!bytes.empty()) {
      const std::span room = chunk_.subspan(used_, std::min(bytes.size(), chunk_.size() - used_));
      std::memcpy(room.data(), bytes.data(), room.size());
      finite = finite && AllFinite(dtype, room);
      bytes = bytes.subspan(room.size());
      used_ += room.size();
      if (used_ == chunk_.size()) CONVOY_RETURN_IF_ERROR(Flush());
    }
    return absl::OkStatus();
  }

  absl::Status Flush() {
    const std::span full = chunk_.first(std::exchange(used_, 0));
    for (size_t at = 0; at < full.size(); at += kChecksumBlockBytes) {
      const size_t size = std::min<size_t>(kChecksumBlockBytes, full.size() - at);
      file_.checksums.push_back(Crc32c(full.subspan(at, size)));
    }
    return full.empty() ? absl::OkStatus() : sink_(full);
  }

 private:
  StoredFile& file_;
  const DataFile::Sink& sink_;
  const std::span<std::byte> chunk_;
  size_t used_ = 0;
};

struct Part {
  int rank = 0;
  StoredTensor tensor;
  uint64_t begin = 0;
};

// Joins all the parts that have the same name into one tensor.
absl::StatusOr<StoredTensor> Join(std::vector<Part>& parts) {
  std::ranges::sort(parts, {}, [](const Part& part) {
    return std::tuple(part.begin, part.tensor.pieces.front().size, part.rank);
  });
  StoredTensor whole = parts.front().tensor;
  const auto invalid = [&](const auto&... problem) {
    return absl::InvalidArgumentError(absl::StrCat("'", whole.FullName(), "' ", problem...));
  };
  whole.pieces.clear();
  uint64_t end = 0;
  for (const auto& [rank, tensor, begin] : parts) {
    if (parts.size() > 1 && tensor.kind != TensorKind::kSharded) return invalid("is written twice");
    if (tensor.spec != whole.spec) {
      return invalid("is ", whole.spec.ToString(), " on rank ", parts.front().rank, " but ",
                     tensor.spec.ToString(), " on rank ", rank);
    }
    const Extent& piece = tensor.pieces.front();
    if (piece.size > 0 && begin < end) {
      return invalid("has shards that overlap at element ", Elements(begin, whole.spec.dtype));
    }
    if (piece.size > 0 && begin > end) break;
    whole.pieces.push_back(piece);
    end += piece.size;
  }
  if (end == whole.spec.bytes()) return whole;
  return invalid("has no shard that holds element ", Elements(end, whole.spec.dtype));
}

}  // namespace

absl::StatusOr<DataFile> DataFile::Plan(int rank, std::vector<TensorPart> parts) {
  DataFile data;
  data.file_.rank = rank;
  if (parts.empty()) return data;
  // Putting wider dtypes first keeps every tensor aligned, so that no chunk ends inside an element.
  std::ranges::sort(parts, [](const TensorPart& a, const TensorPart& b) {
    const size_t a_bits = DTypeBits(a.spec.dtype);
    const size_t b_bits = DTypeBits(b.spec.dtype);
    return std::tie(b_bits, a.name, a.begin) < std::tie(a_bits, b.name, b.begin);
  });
  std::vector<SafetensorsEntry> entries;
  entries.reserve(parts.size());
  for (const TensorPart& part : parts) entries.push_back(EntryOf(part, rank));
  CONVOY_ASSIGN_OR_RETURN(data.header_, EncodeSafetensorsHeader(entries, {{"format", "pt"}}));
  data.file_.header_size = data.header_.size();
  data.file_.size = entries.back().offset + parts.back().bytes.size();
  data.parts_ = std::move(parts);
  return data;
}

absl::Status DataFile::Write(const Sink& sink) {
  PageBuffer buffer;
  const size_t chunk_size = std::min<uint64_t>(size(), kChunkBytes);
  CONVOY_RETURN_IF_ERROR(buffer.Reserve(chunk_size));
  Chunker chunker(file_, sink, buffer.bytes(0, chunk_size));
  bool finite = true;
  CONVOY_RETURN_IF_ERROR(chunker.Add(std::as_bytes(std::span(header_)), DType::kU8, finite));
  const TensorPart* first_not_finite = nullptr;
  for (const TensorPart& part : parts_) {
    CONVOY_RETURN_IF_ERROR(
        chunker.Add(part.bytes, part.must_be_finite ? part.spec.dtype : DType::kU8, finite));
    if (!finite && first_not_finite == nullptr) first_not_finite = &part;
  }
  CONVOY_RETURN_IF_ERROR(chunker.Flush());
  if (first_not_finite == nullptr) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrCat("'", first_not_finite->name, "' holds a NaN or an infinity"));
}

// A record is encoded as a manifest with one file, in which each tensor has two pieces. The first
// gives the part's position in the file, and the second its position in the whole tensor.
absl::StatusOr<std::string> DataFile::Record() const {
  Manifest record{.files = {file_}};
  uint64_t offset = file_.header_size;
  for (const TensorPart& part : parts_) {
    const uint64_t size = part.bytes.size();
    record.tensors.emplace_back(Describe(part, file_.rank)).pieces = {
        {.offset = offset, .size = size}, {.offset = part.begin, .size = size}};
    offset += size;
  }
  return EncodeManifest(record);
}

absl::Status MergeRecords(std::span<const std::string> records, Manifest& manifest) {
  std::map<std::string, std::vector<Part>> parts_by_name;
  for (const std::string& bytes : records) {
    CONVOY_ASSIGN_OR_RETURN(Manifest record, DecodeManifest(bytes, "A rank's record"));
    StoredFile& file = record.files.front();
    if (file.size == 0) continue;
    for (StoredTensor& tensor : record.tensors) {
      tensor.pieces.front().file = static_cast<uint32_t>(manifest.files.size());
      const uint64_t begin = tensor.pieces.back().offset;
      std::vector<Part>& parts = parts_by_name[tensor.FullName()];
      parts.push_back({file.rank, std::move(tensor), begin});
    }
    manifest.files.push_back(std::move(file));
  }
  for (auto& [name, parts] : parts_by_name) {
    CONVOY_ASSIGN_OR_RETURN(manifest.tensors.emplace_back(), Join(parts));
  }
  return CheckManifest(manifest);
}

}  // namespace convoy
