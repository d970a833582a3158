// Reading a checkpoint's files against their checksums.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/internal/manifest.h"
#include "core/internal/file_system.h"

namespace convoy {

// Extents taken one after the other, as one run of bytes.
using Extents = std::vector<Extent>;

uint64_t TotalSize(const Extents& extents);

// The `size` bytes of the run from `begin` on, or as many as there are.
Extents Slice(const Extents& extents, uint64_t begin, uint64_t size);

// Adds an extent, as part of the last one if it follows it directly.
void Append(Extents& extents, const Extent& extent);

// A file that is missing, has another size or does not match a checksum gives DataLoss and is
// named. Not thread-safe.
class CheckpointReader {
 public:
  // Touches no file. `manifest` has passed CheckManifest, and `files` must outlive the reader.
  CheckpointReader(FileSystem& files, std::filesystem::path directory, Manifest manifest)
      : files_(files), directory_(std::move(directory)), manifest_(std::move(manifest)) {}

  // Reads the manifest and checks the files' sizes, so that no size in it is beyond what is on
  // disk.
  static absl::StatusOr<CheckpointReader> Open(FileSystem& files,
                                               const std::filesystem::path& directory);

  const Manifest& manifest() const { return manifest_; }
  const std::filesystem::path& directory() const { return directory_; }

  // `out` has the extents' total size.
  absl::Status Read(const Extents& extents, std::span<std::byte> out);

  // Reads in bounded memory, and keeps nothing.
  absl::Status Verify(const Extents& extents);

 private:
  std::filesystem::path PathOf(uint32_t file) const;
  absl::StatusOr<const ReadableFile*> File(uint32_t file);
  absl::Status ReadAt(uint32_t file, uint64_t offset, std::span<std::byte> out);
  absl::Status ReadWholeBlocks(uint32_t file, uint64_t offset, std::span<std::byte> out);

  FileSystem& files_;
  std::filesystem::path directory_;
  Manifest manifest_;
  std::map<uint32_t, std::unique_ptr<ReadableFile>> open_files_;

  // The last block that was needed in part, for the small tensors that share it.
  std::vector<std::byte> block_;
  std::optional<std::pair<uint32_t, uint64_t>> block_place_;
};

}  // namespace convoy
