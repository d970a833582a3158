#include "checkpoint/internal/checkpoint_reader.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/run_directory.h"
#include "core/internal/activity.h"
#include "core/internal/crc32c.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// The size of one read. It is small enough that the data is still in the CPU cache when its
// checksums are computed.
constexpr size_t kReadBytes = 16 * kChecksumBlockBytes;
constexpr size_t kMaxOpenFiles = 64;

}  // namespace

uint64_t TotalSize(const Extents& extents) {
  uint64_t total = 0;
  for (const Extent& extent : extents) total += extent.size;
  return total;
}

Extents Slice(const Extents& extents, uint64_t begin, uint64_t size) {
  Extents slice;
  for (const Extent& extent : extents) {
    if (size == 0) break;
    const uint64_t skipped = std::min(begin, extent.size);
    const uint64_t taken = std::min(size, extent.size - skipped);
    Append(slice, {extent.file, extent.offset + skipped, taken});
    begin -= skipped;
    size -= taken;
  }
  return slice;
}

void Append(Extents& extents, const Extent& extent) {
  if (extent.size == 0) return;
  if (!extents.empty() && extents.back().file == extent.file &&
      extents.back().offset + extents.back().size == extent.offset) {
    extents.back().size += extent.size;
  } else {
    extents.push_back(extent);
  }
}

CheckpointReader::CheckpointReader(FileSystem& files, std::filesystem::path directory,
                                   Manifest manifest)
    : open_([&files, directory](const StoredFile& file) {
        return files.OpenForReading(directory / DataFileName(file.rank));
      }),
      directory_(std::move(directory)),
      manifest_(std::move(manifest)) {}

absl::StatusOr<CheckpointReader> CheckpointReader::Open(FileSystem& files,
                                                        const std::filesystem::path& directory) {
  CONVOY_ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(files, directory));
  const std::optional<int64_t> named_step = ParseStep(directory.filename().string());
  if (named_step && *named_step != manifest.step &&
      directory.parent_path().filename() == "checkpoints") {
    return absl::FailedPreconditionError(absl::StrCat(
        directory.string(), " holds step ", manifest.step, ". Rename it, or move it away."));
  }
  CheckpointReader reader(files, directory, std::move(manifest));
  for (uint32_t file = 0; file < reader.manifest_.files.size(); ++file) {
    CONVOY_RETURN_IF_ERROR(reader.File(file).status());
  }
  return reader;
}

absl::Status CheckpointReader::Read(const Extents& extents, std::span<std::byte> out) {
  for (const Extent& extent : extents) {
    CONVOY_RETURN_IF_ERROR(ReadAt(extent.file, extent.offset, out.first(extent.size)));
    out = out.subspan(extent.size);
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::Verify(const Extents& extents) {
  std::vector<std::byte> scratch(std::min<uint64_t>(kReadBytes, TotalSize(extents)));
  for (const Extent& extent : extents) {
    const uint64_t end = extent.offset + extent.size;
    for (uint64_t at = extent.offset; at < end;) {
      const uint64_t size = std::min(kReadBytes - (at % kReadBytes), end - at);
      CONVOY_RETURN_IF_ERROR(ReadAt(extent.file, at, std::span(scratch).first(size)));
      at += size;
    }
  }
  return absl::OkStatus();
}

std::filesystem::path CheckpointReader::PathOf(uint32_t file) const {
  return directory_ / DataFileName(manifest_.files[file].rank);
}

absl::StatusOr<const ReadableFile*> CheckpointReader::File(uint32_t file) {
  if (const auto found = open_files_.find(file); found != open_files_.end()) {
    return found->second.get();
  }
  if (open_files_.size() == kMaxOpenFiles) open_files_.erase(open_files_.begin());
  const std::string path = PathOf(file).string();
  auto opened = open_(manifest_.files[file]);
  if (absl::IsNotFound(opened.status())) return absl::DataLossError(path + " is missing");
  if (!opened.ok()) return opened.status();
  if ((*opened)->size() != manifest_.files[file].size) {
    return absl::DataLossError(absl::StrCat(path, " is damaged: it has ", (*opened)->size(),
                                            " bytes, and was saved with ",
                                            manifest_.files[file].size));
  }
  return (open_files_[file] = *std::move(opened)).get();
}

absl::Status CheckpointReader::ReadAt(uint32_t file, uint64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const uint64_t within = offset % kChecksumBlockBytes;
    size_t size = 0;
    if (within == 0 && out.size() >= kChecksumBlockBytes) {
      size = std::min(kReadBytes, out.size() - (out.size() % kChecksumBlockBytes));
      CONVOY_RETURN_IF_ERROR(ReadWholeBlocks(file, offset, out.first(size)));
    } else {
      const uint64_t start = offset - within;
      if (block_place_ != std::pair(file, start)) {
        block_place_.reset();
        block_.resize(std::min(kChecksumBlockBytes, manifest_.files[file].size - start));
        CONVOY_RETURN_IF_ERROR(ReadWholeBlocks(file, start, block_));
        block_place_ = {file, start};
      }
      size = std::min(out.size(), block_.size() - within);
      std::memcpy(out.data(), block_.data() + within, size);
    }
    out = out.subspan(size);
    offset += size;
  }
  return absl::OkStatus();
}

absl::Status CheckpointReader::ReadWholeBlocks(uint32_t file, uint64_t offset,
                                               std::span<std::byte> out) {
  CONVOY_ASSIGN_OR_RETURN(const ReadableFile* opened, File(file));
  CONVOY_RETURN_IF_ERROR(opened->ReadAt(offset, out));
  ActivityScope::Progress();
  for (size_t at = 0; at < out.size(); at += kChecksumBlockBytes) {
    const std::span block = out.subspan(at, std::min(kChecksumBlockBytes, out.size() - at));
    if (Crc32c(block) != manifest_.files[file].checksums[(offset + at) / kChecksumBlockBytes]) {
      return absl::DataLossError(absl::StrCat(PathOf(file).string(), " is damaged: bytes ",
                                              offset + at, " to ", offset + at + block.size() - 1,
                                              " do not match their checksum"));
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy
