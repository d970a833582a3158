// Laying out one rank's tensors as a safetensors file, and joining the ranks' files in a manifest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/internal/manifest.h"

namespace convoy {

// A tensor, or one rank's shard of it.
struct TensorPart {
  std::string name;
  TensorKind kind = TensorKind::kReplicated;
  TensorSpec spec;     // Of the whole tensor.
  uint64_t begin = 0;  // The place of `bytes` in the whole tensor.
  std::span<const std::byte> bytes;
  bool must_be_finite = false;
};

// The contents of one rank's file, made from memory chunk by chunk. The parts' bytes must outlive
// it.
class DataFile {
 public:
  static constexpr size_t kChunkBytes = 4 << 20;
  using Sink = std::function<absl::Status(std::span<std::byte> chunk)>;

  // InvalidArgument for names that the format cannot hold.
  static absl::StatusOr<DataFile> Plan(int rank, std::vector<TensorPart> parts);

  // Zero if there is nothing to store: then there is no file.
  uint64_t size() const { return file_.size; }

  // Gives `sink` the file in chunks of kChunkBytes and a shorter last one, until it fails.
  // OutOfRange, after the last chunk, if a part that must be finite is not. Call it once.
  absl::Status Write(const Sink& sink);

  // After Write: what MergeRecords needs to know of this file, as bytes.
  absl::StatusOr<std::string> Record() const;

 private:
  DataFile() = default;

  std::string header_;
  std::vector<TensorPart> parts_;  // In the file's order.
  StoredFile file_;
};

// Adds the files and tensors of all ranks' records to `manifest`, whose other fields are set.
// InvalidArgument if a name is used twice, or shards do not cover their tensor exactly once.
absl::Status MergeRecords(std::span<const std::string> records, Manifest& manifest);

}  // namespace convoy
