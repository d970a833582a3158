// An output file that appears either complete or not at all, even if the user presses Ctrl-C.
#pragma once

#include <csignal>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/internal/file_system.h"

namespace convoy {

// Wraps a PendingFile for a command that the user may interrupt. Signals that would end the process
// are blocked until it is destroyed, and make the next Append or Commit fail. An interrupt thus
// leaves nothing behind on any file system. Use it only in a single-threaded process.
class StagedFile {
 public:
  static absl::StatusOr<std::unique_ptr<StagedFile>> Create(const std::filesystem::path& path);

  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  absl::Status Append(std::span<const std::byte> bytes);
  // Publishes the file, replacing any existing file of that name.
  absl::Status Commit();

 private:
  explicit StagedFile(std::filesystem::path path);

  absl::Status CheckNotInterrupted() const;

  const std::shared_ptr<FileSystem> files_ = MakePosixFileSystem();
  const std::filesystem::path path_;
  sigset_t held_signals_{};
  std::unique_ptr<PendingFile> file_;
};

}  // namespace convoy
