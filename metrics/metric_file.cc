#include "metrics/metric_file.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

// Append syncs past this size, which bounds the memory even if the owner never calls Sync.
constexpr size_t kMostUnsyncedBytes = 16 << 20;

absl::Status CannotWrite(const std::filesystem::path& path, int error = errno) {
  return absl::InternalError(
      absl::StrCat("Cannot write ", path.string(), ": ", SystemReason(error)));
}

}  // namespace

absl::StatusOr<MetricFile> MetricFile::Open(const std::filesystem::path& path, uint64_t keep,
                                            SyncCall sync) {
  CONVOY_RETURN_IF_ERROR(MakeDirectories(*MakePosixFileSystem(), path.parent_path()));
  // O_NONBLOCK, which regular files ignore, keeps a named pipe from blocking the open.
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (!file || ftruncate(file.get(), static_cast<off_t>(keep)) != 0) return CannotWrite(path);
  return MetricFile(path, std::move(file), keep, std::move(sync));
}

absl::Status MetricFile::Append(absl::string_view bytes, absl::string_view old_end) {
  if (unsynced_.size() > kMostUnsyncedBytes) CONVOY_RETURN_IF_ERROR(Sync());
  const uint64_t offset = size_ - old_end.size();
  if (absl::Status written = WriteAt(offset, bytes); !written.ok()) {
    // Undo the partial write. If that fails too, the next try overwrites the same bytes.
    if (ftruncate(file_.get(), static_cast<off_t>(size_)) == 0) {
      WriteAt(offset, old_end).IgnoreError();
    }
    return written;
  }
  size_ = offset + bytes.size();
  unsynced_.resize(unsynced_.size() - std::min(unsynced_.size(), old_end.size()));
  absl::StrAppend(&unsynced_, bytes);
  return absl::OkStatus();
}

absl::Status MetricFile::Sync() {
  if (sync_failed_) CONVOY_RETURN_IF_ERROR(WriteAt(size_ - unsynced_.size(), unsynced_));
  sync_failed_ = sync_(file_.get()) != 0;
  if (sync_failed_) return CannotWrite(path_);
  unsynced_.clear();
  if (name_is_durable_) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(MakePosixFileSystem()->SyncDirectory(path_.parent_path() / "."));
  name_is_durable_ = true;
  return absl::OkStatus();
}

absl::Status MetricFile::WriteAt(uint64_t offset, absl::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return CannotWrite(path_);
    bytes.remove_prefix(static_cast<size_t>(count));
    offset += static_cast<uint64_t>(count);
  }
  return absl::OkStatus();
}

}  // namespace convoy
