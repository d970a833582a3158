// Reads the data files of one checkpoint, and verifies their checksums as it goes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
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

// A list of extents, which together are treated as one sequence of bytes.
using Extents = std::vector<Extent>;

uint64_t TotalSize(const Extents& extents);

// Returns the extents that hold `size` bytes of the sequence, starting at byte `begin`. The result
// is shorter if the sequence ends first.
Extents Slice(const Extents& extents, uint64_t begin, uint64_t size);

// Appends `extent`, and merges it with the last one if they are adjacent in the same file.
void Append(Extents& extents, const Extent& extent);

// If a data file is missing, has the wrong size or does not match a checksum, the reader returns a
// DataLoss error that names the file. It involves no other rank. Not thread-safe.
class CheckpointReader {
 public:
  // Does no I/O. `manifest` must have passed CheckManifest, and `files` must outlive the reader.
  CheckpointReader(FileSystem& files, std::filesystem::path directory, Manifest manifest);

  // Makes a reader of data files that lie in no directory, and that `open` provides.
  using Opener = std::function<absl::StatusOr<std::unique_ptr<ReadableFile>>(const StoredFile&)>;
  CheckpointReader(Opener open, Manifest manifest)
      : open_(std::move(open)), manifest_(std::move(manifest)) {}

  // Reads the manifest and checks that each data file has the size that it lists. Afterwards it is
  // safe to allocate memory for any size in the manifest.
  static absl::StatusOr<CheckpointReader> Open(FileSystem& files,
                                               const std::filesystem::path& directory);

  const Manifest& manifest() const { return manifest_; }
  const std::filesystem::path& directory() const { return directory_; }

  // Reads `extents` into `out`, whose size must be their total size.
  absl::Status Read(const Extents& extents, std::span<std::byte> out);

  // Verifies the checksums of `extents` in bounded memory, and discards the data.
  absl::Status Verify(const Extents& extents);

 private:
  std::filesystem::path PathOf(uint32_t file) const;
  absl::StatusOr<const ReadableFile*> File(uint32_t file);
  absl::Status ReadAt(uint32_t file, uint64_t offset, std::span<std::byte> out);
  absl::Status ReadWholeBlocks(uint32_t file, uint64_t offset, std::span<std::byte> out);

  Opener open_;
  std::filesystem::path directory_;
  Manifest manifest_;
  std::map<uint32_t, std::unique_ptr<ReadableFile>> open_files_;

  // Caches the last checksum block of which only a part was needed, since small tensors share
  // blocks. `block_place_` is its file and offset.
  std::vector<std::byte> block_;
  std::optional<std::pair<uint32_t, uint64_t>> block_place_;
};

}  // namespace convoy
