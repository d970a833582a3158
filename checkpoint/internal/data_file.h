// Lays out one rank's tensors as a safetensors file, and merges the descriptions of all ranks'
// files into one manifest.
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
  TensorSpec spec;     // The dtype and shape of the whole tensor.
  uint64_t begin = 0;  // The offset of `bytes` in the whole tensor.
  std::span<const std::byte> bytes;
  bool must_be_finite = false;
};

// Produces the contents of one rank's data file from memory, one chunk at a time. The bytes that
// the parts refer to must outlive it. It involves no other rank. Not thread-safe.
class DataFile {
 public:
  static constexpr size_t kChunkBytes = 4 << 20;
  using Sink = std::function<absl::Status(std::span<std::byte> chunk)>;

  // Decides the file's layout. Returns InvalidArgument for a name that safetensors cannot hold.
  static absl::StatusOr<DataFile> Plan(int rank, std::vector<TensorPart> parts);

  // Returns the size of the file, or zero if the rank has nothing to store and so needs no file.
  uint64_t size() const { return file_.size; }

  // Passes the file to `sink` in chunks of kChunkBytes, of which the last may be shorter, and stops
  // if `sink` fails. If a part that must be finite holds a NaN or an infinity, it still passes
  // every chunk and then returns OutOfRange. Call it only once.
  absl::Status Write(const Sink& sink);

  // Returns an encoded description of this file, for MergeRecords. Call it after Write.
  absl::StatusOr<std::string> Record() const;

 private:
  DataFile() = default;

  std::string header_;
  std::vector<TensorPart> parts_;  // Sorted in the order in which the file stores them.
  StoredFile file_;
};

// Adds the files and tensors from all ranks' records to `manifest`, whose other fields must be set
// already. Returns InvalidArgument if a name is used twice, or if the shards of a tensor do not
// cover it exactly once.
absl::Status MergeRecords(std::span<const std::string> records, Manifest& manifest);

}  // namespace convoy
