// The file behind a sink. A write that fails, as on a full disk, leaves it as it was.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "core/internal/descriptor.h"

namespace convoy {

// Not thread-safe. After an error, the same call may be made again.
class MetricFile {
 public:
  // Behaves as fsync does. Tests pass one that fails.
  using SyncCall = std::function<int(int descriptor)>;

  // Makes the file and its directory if need be, and cuts off all but the first `keep` bytes.
  static absl::StatusOr<MetricFile> Open(const std::filesystem::path& path, uint64_t keep,
                                         SyncCall sync = fsync);

  // Adds all of `bytes` or none. They take the place of `old_end`, which must be what the file ends
  // with, and must be at least as long.
  absl::Status Append(absl::string_view bytes, absl::string_view old_end = "");

  // Makes the contents and the file's name durable.
  absl::Status Sync();

 private:
  MetricFile(std::filesystem::path path, Descriptor file, uint64_t size, SyncCall sync)
      : path_(std::move(path)), file_(std::move(file)), size_(size), sync_(std::move(sync)) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) const;

  std::filesystem::path path_;
  Descriptor file_;
  uint64_t size_;
  SyncCall sync_;

  // The end of the file that is not yet durable. When fsync fails, the system may drop those bytes
  // and let the next fsync succeed, so they are written again. NFS reports a full disk in this way.
  std::string unsynced_;
  bool sync_failed_ = false;
  bool name_is_durable_ = false;
};

}  // namespace convoy
