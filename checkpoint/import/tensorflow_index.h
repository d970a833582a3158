// The index of a TensorFlow checkpoint: which tensors it has, and where their bytes are.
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

// A box within a tensor, stored row-major. A tensor that is not partitioned is one piece.
struct TensorFlowPiece {
  Shape start;
  Shape shape;
  int shard = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t masked_crc32c = 0;
};

struct TensorFlowTensor {
  // Strings and variants carry their lengths, which the checksum covers in another form.
  enum class Encoding : uint8_t { kPlain, kStrings, kVariants };

  std::optional<DType> dtype;  // Nothing for a type that convoy lacks.
  Encoding encoding = Encoding::kPlain;
  Shape shape;
  std::vector<TensorFlowPiece> pieces;
};

struct TensorFlowIndex {
  int shards = 0;
  std::map<std::string, TensorFlowTensor> tensors;
};

// Makes sure that the pieces of each tensor tile it exactly, and have the sizes that their shapes
// call for, but not that the shards hold them. DataLoss, naming `path`, if the file is bad.
absl::StatusOr<TensorFlowIndex> ReadTensorFlowIndex(const ReadableFile& file,
                                                    absl::string_view path);

}  // namespace convoy
