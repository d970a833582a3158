// The file operations that durability depends on, so that a test can fail or forget each of them.
// Every error names the path and the system's reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace convoy {

// Thread-safe.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;

  virtual uint64_t size() const = 0;

  // Fills all of `out`; DataLoss if the file ends first.
  virtual absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const = 0;
};

// Not thread-safe. Destroying it closes the file without syncing.
class WritableFile {
 public:
  virtual ~WritableFile() = default;

  // Large runs of whole, aligned pages go straight to the disk, where the system allows it.
  virtual absl::Status Append(std::span<const std::byte> bytes) = 0;

  // Makes the contents durable, but not the file's name: sync its directory for that.
  virtual absl::Status Sync() = 0;
};

// A file that appears whole or not at all. Until Publish it leaves nothing behind if it is
// destroyed, and nothing that lasts if its process is killed. Not thread-safe.
class PendingFile {
 public:
  virtual ~PendingFile() = default;

  virtual absl::Status Append(std::span<const std::byte> bytes) = 0;

  // Makes the contents durable and gives the file its name, in place of any other file of that
  // name. Call it once, last, and then sync the directory to make the name durable.
  virtual absl::Status Publish() = 0;
};

// Destroying it removes the lock's file and releases the lock.
class FileLock {
 public:
  virtual ~FileLock() = default;
};

// Thread-safe.
class FileSystem {
 public:
  using Path = std::filesystem::path;

  virtual ~FileSystem() = default;

  virtual absl::StatusOr<std::unique_ptr<ReadableFile>> OpenForReading(const Path& path) = 0;
  // Empties the file if it exists.
  virtual absl::StatusOr<std::unique_ptr<WritableFile>> Create(const Path& path) = 0;
  // Leaves a file that is at `path` as it is, until the result is published.
  virtual absl::StatusOr<std::unique_ptr<PendingFile>> CreatePending(const Path& path) = 0;

  // The names in a directory, sorted. NotFound if it does not exist or is no directory.
  virtual absl::StatusOr<std::vector<std::string>> List(const Path& directory) = 0;
  // One level only; OK if the directory exists.
  virtual absl::Status MakeDirectory(const Path& path) = 0;
  // Makes the names in a directory durable.
  virtual absl::Status SyncDirectory(const Path& path) = 0;

  virtual absl::Status Rename(const Path& from, const Path& to) = 0;
  // A file or an empty directory.
  virtual absl::Status Remove(const Path& path) = 0;

  // Locks the file `path`, making it if need be, and leaves `note` in it for others to read.
  // AlreadyExists, at once, if anyone holds it. The system releases the lock of a dead process.
  virtual absl::StatusOr<std::unique_ptr<FileLock>> TryLock(const Path& path,
                                                            const std::string& note) = 0;
};

std::shared_ptr<FileSystem> MakePosixFileSystem();

// Replaces a file of the system's own file system as a PendingFile does, provided that `check`
// passes just before. If the directory is replaced by another after the check, that one is left
// alone. Unless the file must be `durable`, nothing is synced.
absl::Status ReplaceFileIf(const std::function<absl::Status()>& check,
                           const std::filesystem::path& path, const std::string& text,
                           bool durable);

}  // namespace convoy
