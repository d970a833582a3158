#pragma once

#include <csignal>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/file_system.h"

namespace convoy {

// A file that appears whole or not at all: it is written under another name, which is removed
// unless Commit succeeds. Signals that would end the process wait until then, and fail the next
// Append. For a process with one thread.
class StagedFile {
 public:
  static absl::StatusOr<std::unique_ptr<StagedFile>> Create(const std::filesystem::path& path);

  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  absl::Status Append(std::span<const std::byte> bytes);
  // Replaces any file of that name.
  absl::Status Commit();

 private:
  explicit StagedFile(const std::filesystem::path& path);

  absl::Status CheckNotInterrupted() const;

  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
  const std::filesystem::path path_;
  const std::filesystem::path staging_path_;
  sigset_t held_signals_{};
  std::unique_ptr<WritableFile> file_;  // Set while the staging file exists.
};

}  // namespace convoy
