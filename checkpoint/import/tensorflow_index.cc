#include "checkpoint/import/tensorflow_index.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checkpoint/import/leveldb_table.h"
#include "checkpoint/import/tensorflow_bundle.pb.h"
#include "checkpoint/internal/tensor_size.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using tensorflow_bundle::Entry;
using Table = std::map<std::string, std::string>;

// This is enough for about ten million tensors.
constexpr uint64_t kMaxIndexBytes = uint64_t{1} << 30;
constexpr int kReaderVersion = 1;
constexpr int64_t kWholeDimension = -1;

// These numbers are the values of TensorFlow's DataType enum.
constexpr int kString = 7;
constexpr int kVariant = 21;
constexpr auto kDTypes = std::to_array<std::pair<int, DType>>({
    {1, DType::kF32},
    {2, DType::kF64},
    {3, DType::kI32},
    {4, DType::kU8},
    {5, DType::kI16},
    {6, DType::kI8},
    {8, DType::kC64},
    {9, DType::kI64},
    {10, DType::kBool},
    {14, DType::kBF16},
    {17, DType::kU16},
    {19, DType::kF16},
    {22, DType::kU32},
    {23, DType::kU64},
    {24, DType::kF8E5M2},
    {25, DType::kF8E4M3},
    {26, DType::kF8E4M3Fnuz},
    {28, DType::kF8E5M2Fnuz},
});

std::optional<DType> ToDType(int number) {
  const auto* found = std::ranges::find(kDTypes, number, &std::pair<int, DType>::first);
  return found == kDTypes.end() ? std::nullopt : std::optional(found->second);
}

Shape ShapeOf(const Entry& entry) {
  Shape shape;
  for (const auto& dimension : entry.shape().dimensions()) shape.push_back(dimension.size());
  return shape;
}

size_t Elements(const Shape& shape) { return TensorSpec{.shape = shape}.elements(); }

// Encodes a slice's start or length as TensorFlow does in a key: big-endian, in the smallest number
// of bytes N that leaves room for a prefix of N one bits and a zero bit.
std::string EncodeExtentNumber(int64_t number) {
  if (number == kWholeDimension) return "\x7f";
  auto value = static_cast<uint64_t>(number);
  const size_t size = (static_cast<size_t>(std::bit_width(value)) / 7) + 1;
  std::string bytes(size, '\0');
  for (size_t i = size; i-- > 0; value >>= 8) bytes[i] = static_cast<char>(value);
  for (size_t bit = 0; bit < size; ++bit) {
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] | (0x80 >> (bit % 8)));
  }
  return bytes;
}

// Returns the key under which the index stores a slice. It starts with a zero byte, which no
// tensor's name does. The slice must have at most kMaxDimensions dimensions.
std::string SliceKey(const std::string& name, const Entry::Slice& slice) {
  std::string key(1, '\0');
  for (const char c : name) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
  const auto rank = static_cast<char>(slice.extents_size());
  key += rank == 0 ? std::string{'\0'} : std::string{'\1', rank};
  for (const auto& extent : slice.extents()) {
    key += EncodeExtentNumber(extent.start());
    key += EncodeExtentNumber(extent.has_length() ? extent.length() : kWholeDimension);
  }
  return key;
}

absl::StatusOr<Entry> ParseEntry(const std::string& bytes) {
  Entry entry;
  if (!entry.ParseFromString(bytes)) return absl::DataLossError("has an unreadable entry");
  return entry;
}

// The caller must have checked that the shape in `entry` is valid.
absl::StatusOr<TensorFlowPiece> MakePiece(const Entry& entry, Shape start, int shards) {
  if (entry.shard() < 0 || entry.shard() >= shards) {
    return absl::DataLossError(absl::StrCat("is in shard ", entry.shard(), " of ", shards));
  }
  const Shape shape = ShapeOf(entry);
  const std::optional<DType> dtype = ToDType(entry.dtype());
  if (entry.offset() < 0 || entry.size() < 0 ||
      (dtype && std::cmp_not_equal(entry.size(), TensorSpec{*dtype, shape}.bytes()))) {
    return absl::DataLossError(absl::StrCat("claims ", entry.size(), " bytes at offset ",
                                            entry.offset(), ", which does not fit its shape"));
  }
  return TensorFlowPiece{.start = std::move(start),
                         .shape = shape,
                         .shard = entry.shard(),
                         .offset = static_cast<uint64_t>(entry.offset()),
                         .size = static_cast<uint64_t>(entry.size()),
                         .masked_crc32c = entry.masked_crc32c()};
}

absl::StatusOr<TensorFlowPiece> FindSlice(const Table& table, const std::string& name,
                                          const Entry& whole, const Entry::Slice& slice,
                                          int shards) {
  Shape shape = ShapeOf(whole);
  if (std::cmp_not_equal(slice.extents_size(), shape.size())) {
    return absl::DataLossError("has a slice of another rank");
  }
  Shape start;
  for (const auto& extent : slice.extents()) {
    int64_t& size = shape[start.size()];
    const int64_t length = extent.has_length() ? extent.length() : size;
    if (extent.start() < 0 || length < 0 || length > size - extent.start()) {
      return absl::DataLossError("has a slice outside its shape");
    }
    size = length;
    start.push_back(extent.start());
  }
  const auto found = table.find(SliceKey(name, slice));
  if (found == table.end()) return absl::DataLossError("lacks the entry of one of its slices");
  CONVOY_ASSIGN_OR_RETURN(const Entry entry, ParseEntry(found->second));
  if (entry.dtype() != whole.dtype() || ShapeOf(entry) != shape) {
    return absl::DataLossError("has a slice of another dtype or shape than it lists");
  }
  return MakePiece(entry, std::move(start), shards);
}

bool OverlapAlong(size_t axis, const TensorFlowPiece& a, const TensorFlowPiece& b) {
  return std::max(a.start[axis], b.start[axis]) <
         std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]);
}

bool Overlap(const TensorFlowPiece& a, const TensorFlowPiece& b) {
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (!OverlapAlong(axis, a, b)) return false;
  }
  return true;
}

// The pieces tile the tensor if no two overlap and their element counts add up to the tensor's.
absl::Status CheckTiling(const TensorFlowTensor& tensor) {
  std::vector<const TensorFlowPiece*> pieces;
  size_t missing = Elements(tensor.shape);
  for (const TensorFlowPiece& piece : tensor.pieces) {
    const size_t elements = Elements(piece.shape);
    if (elements > missing) return absl::DataLossError("has slices that overlap");
    missing -= elements;
    if (elements > 0) pieces.push_back(&piece);
  }
  if (missing > 0) {
    return absl::DataLossError(absl::StrCat("has no slice for ", missing, " of its elements"));
  }
  if (pieces.size() < 2) return absl::OkStatus();

  // Sort the pieces along an axis on which the tensor is partitioned. Each piece can then overlap
  // only the next few.
  const auto cut = static_cast<size_t>(std::ranges::mismatch(tensor.shape, pieces[0]->shape).in1 -
                                       tensor.shape.begin());
  std::ranges::sort(pieces, {}, [&](const TensorFlowPiece* piece) { return piece->start[cut]; });
  for (size_t i = 0; i < pieces.size(); ++i) {
    for (size_t j = i + 1; j < pieces.size() && OverlapAlong(cut, *pieces[i], *pieces[j]); ++j) {
      if (Overlap(*pieces[i], *pieces[j])) return absl::DataLossError("has slices that overlap");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorFlowTensor> ParseTensor(const Table& table, const std::string& name,
                                             int shards) {
  CONVOY_ASSIGN_OR_RETURN(const Entry entry, ParseEntry(table.at(name)));
  TensorFlowTensor tensor{.dtype = ToDType(entry.dtype()), .shape = ShapeOf(entry)};
  if (entry.dtype() == kString) tensor.encoding = TensorFlowTensor::Encoding::kStrings;
  if (entry.dtype() == kVariant) tensor.encoding = TensorFlowTensor::Encoding::kVariants;
  if (!CheckedBytes({tensor.dtype.value_or(DType::kU8), tensor.shape})) {
    return absl::DataLossError("has an impossible shape");
  }
  if (entry.slices().empty()) {
    CONVOY_ASSIGN_OR_RETURN(tensor.pieces.emplace_back(),
                            MakePiece(entry, Shape(tensor.shape.size()), shards));
  }
  for (const Entry::Slice& slice : entry.slices()) {
    CONVOY_ASSIGN_OR_RETURN(tensor.pieces.emplace_back(),
                            FindSlice(table, name, entry, slice, shards));
  }
  CONVOY_RETURN_IF_ERROR(CheckTiling(tensor));
  return tensor;
}

absl::StatusOr<TensorFlowIndex> ParseIndex(absl::string_view bytes) {
  CONVOY_ASSIGN_OR_RETURN(const Table table, ReadLevelDbTable(bytes));
  tensorflow_bundle::Header header;
  if (!table.contains("") || !header.ParseFromString(table.at(""))) {
    return absl::DataLossError("it has no readable header");
  }
  if (header.endianness() != 0) {
    return absl::FailedPreconditionError("it is big-endian, and convoy reads only little-endian");
  }
  if (header.version().oldest_reader() > kReaderVersion) {
    return absl::FailedPreconditionError(absl::StrCat("it needs a reader of version ",
                                                      header.version().oldest_reader(),
                                                      ", and convoy's is ", kReaderVersion));
  }
  TensorFlowIndex index{.shards = header.shards()};
  for (const auto& [name, value] : table) {
    if (name.empty() || name.front() == '\0') continue;
    absl::StatusOr<TensorFlowTensor> tensor = ParseTensor(table, name, index.shards);
    if (!tensor.ok()) return Prefix(absl::StrCat("'", name, "' "), tensor.status());
    index.tensors.emplace(name, *std::move(tensor));
  }
  return index;
}

}  // namespace

absl::StatusOr<TensorFlowIndex> ReadTensorFlowIndex(const ReadableFile& file,
                                                    absl::string_view path) {
  if (file.size() > kMaxIndexBytes) {
    return absl::FailedPreconditionError(absl::StrCat("Cannot read the TensorFlow index ", path,
                                                      ": it has ", file.size(),
                                                      " bytes, and the limit is ", kMaxIndexBytes));
  }
  std::string bytes(file.size(), '\0');
  CONVOY_RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(bytes))));
  absl::StatusOr<TensorFlowIndex> index = ParseIndex(bytes);
  if (index.ok()) return index;
  const char* finding = absl::IsDataLoss(index.status()) ? " is corrupt: " : " cannot be used: ";
  return Prefix(absl::StrCat("The TensorFlow index ", path, finding), index.status());
}

}  // namespace convoy
