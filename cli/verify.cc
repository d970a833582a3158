#include <iostream>
#include <system_error>

#include "checkpoint/internal/checkpoint_source.h"
#include "checkpoint/internal/manifest.h"
#include "cli/commands.h"
#include "cli/sources.h"
#include "core/internal/wording.h"
#include "remote/internal/object_file_system.h"

namespace convoy {
namespace {

using Path = std::filesystem::path;

constexpr int kDamaged = 1;

// Verifies the source, and prints a line if it is intact.
absl::Status Check(const absl::StatusOr<std::unique_ptr<TensorSource>>& source) {
  if (!source.ok()) return source.status();
  if (absl::Status status = (*source)->Verify(); !status.ok()) return status;
  const TensorSource::Contents& contents = (*source)->contents();
  std::cout << "ok       " << contents.path.string() << ": "
            << Counted(contents.tensors.size() + contents.skipped.size(), "tensor")
            << (contents.checksummed ? "" : " (layout only: the format has no checksums)") << '\n';
  return absl::OkStatus();
}

void PrintDamage(const Path& path, const absl::Status& status) {
  std::cout << "damaged  " << WithoutSecrets(path.string()) << ": " << status.message() << '\n';
}

// In a mirror, a checkpoint ends when its manifest is deleted.
bool HasVanished(FileSystem& files, const Path& path) {
  if (IsUrl(path.string())) {
    return absl::IsNotFound(files.OpenForReading(path / kManifestName).status());
  }
  std::error_code error;
  return !exists(path, error) && !error;
}

absl::StatusOr<int> VerifyRun(const std::shared_ptr<FileSystem>& files,
                              const std::map<int64_t, Path>& checkpoints) {
  bool damaged = false;
  absl::Status first_error;
  for (const auto& [step, path] : checkpoints) {
    const absl::Status status = Check(OpenCheckpoint(files, path));
    // A checkpoint that has vanished is not an error, since a running job deletes its old ones.
    if (status.ok() || HasVanished(*files, path)) continue;
    if (absl::IsDataLoss(status)) {
      PrintDamage(path, status);
      damaged = true;
    } else {
      std::cout << "unread   " << path.string() << ": " << status.message() << '\n';
      first_error.Update(status);
    }
  }
  if (damaged) return kDamaged;
  if (!first_error.ok()) return first_error;
  return 0;
}

}  // namespace

absl::StatusOr<int> Verify(const VerifyOptions& options) {
  if (const auto run = RunCheckpoints(options.source); !run.empty() && !options.step) {
    return VerifyRun(PlaceOf(options.source).files, run);
  }
  absl::Status status = Check(OpenSource(options.source, options.step));
  if (status.ok()) return 0;
  if (!absl::IsDataLoss(status)) return status;
  PrintDamage(options.source, status);
  return kDamaged;
}

}  // namespace convoy
