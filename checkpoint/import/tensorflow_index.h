// Parses the index of a TensorFlow checkpoint, which lists its tensors and where their bytes are.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/core/tensor.h"
#include "core/internal/file_system.h"

namespace convoy {

// A rectangular part of a tensor, stored in row-major order. A tensor that is not partitioned has
// one piece.
struct TensorFlowPiece {
  Shape start;
  Shape shape;
  int shard = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t masked_crc32c = 0;
};

struct TensorFlowTensor {
  // Strings and variants are stored with their lengths, which enter the checksum in a different
  // form than they have on disk.
  enum class Encoding : uint8_t { kPlain, kStrings, kVariants };

  std::optional<DType> dtype;  // It is unset if convoy has no such dtype.
  Encoding encoding = Encoding::kPlain;
  Shape shape;
  std::vector<TensorFlowPiece> pieces;
};

struct TensorFlowIndex {
  int shards = 0;
  std::map<std::string, TensorFlowTensor> tensors;
};

// Reads the index, and checks that the pieces of each tensor tile it exactly and have sizes that
// match their shapes. It does not look at the data files. Returns a DataLoss error that names
// `path` if the index is corrupt.
absl::StatusOr<TensorFlowIndex> ReadTensorFlowIndex(const ReadableFile& file,
                                                    absl::string_view path);

}  // namespace convoy
