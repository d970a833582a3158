// The file that a sink appends to. A write that fails, as on a full disk, leaves it unchanged.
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

// Not thread-safe. A call that has failed may be retried.
class MetricFile {
 public:
  // Behaves as fsync does. Tests pass one that fails.
  using SyncCall = std::function<int(int descriptor)>;

  // Creates the file and its directory if necessary, and truncates the file to `keep` bytes.
  static absl::StatusOr<MetricFile> Open(const std::filesystem::path& path, uint64_t keep,
                                         SyncCall sync = fsync);

  // Appends all of `bytes` or none. They overwrite `old_end`, which must be the file's current last
  // bytes and no longer than `bytes`.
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

  // The bytes at the end of the file that are not yet durable. After a failed fsync the system may
  // drop them and let the next fsync succeed, so they are written again first. NFS reports a full
  // disk in this way.
  std::string unsynced_;
  bool sync_failed_ = false;
  bool name_is_durable_ = false;
};

}  // namespace convoy
