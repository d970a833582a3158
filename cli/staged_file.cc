#include "cli/staged_file.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
constexpr size_t kBytesBetweenChecks = size_t{64} << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<StagedFile>> StagedFile::Create(const std::filesystem::path& path) {
  std::unique_ptr<StagedFile> staged(new StagedFile(std::filesystem::absolute(path)));
  CONVOY_ASSIGN_OR_RETURN(staged->file_, staged->files_->CreatePending(staged->path_));
  return staged;
}

StagedFile::StagedFile(std::filesystem::path path) : path_(std::move(path)) {
  // A write past `ulimit -f` then fails instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  sigemptyset(&held_signals_);
  for (const int number : kEndingSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // Leave alone a signal that is ignored, as SIGHUP is under nohup.
    if (action.sa_handler == SIG_DFL) sigaddset(&held_signals_, number);
  }
  pthread_sigmask(SIG_BLOCK, &held_signals_, nullptr);
}

StagedFile::~StagedFile() {
  file_.reset();  // Remove an unfinished file before a pending signal can end the process.
  pthread_sigmask(SIG_UNBLOCK, &held_signals_, nullptr);
}

absl::Status StagedFile::Append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    CONVOY_RETURN_IF_ERROR(CheckNotInterrupted());
    const size_t size = std::min(bytes.size(), kBytesBetweenChecks);
    CONVOY_RETURN_IF_ERROR(file_->Append(bytes.first(size)));
    bytes = bytes.subspan(size);
  }
  return absl::OkStatus();
}

absl::Status StagedFile::Commit() {
  CONVOY_RETURN_IF_ERROR(CheckNotInterrupted());
  CONVOY_RETURN_IF_ERROR(file_->Publish());
  // Ignore errors: the file is already in place, and some file systems cannot sync a directory.
  files_->SyncDirectory(path_.parent_path()).IgnoreError();
  return absl::OkStatus();
}

absl::Status StagedFile::CheckNotInterrupted() const {
  sigset_t pending;
  sigpending(&pending);
  const bool interrupted = std::ranges::any_of(kEndingSignals, [&](int number) {
    return sigismember(&held_signals_, number) == 1 && sigismember(&pending, number) == 1;
  });
  return interrupted ? absl::CancelledError("Interrupted by a signal") : absl::OkStatus();
}

}  // namespace convoy
