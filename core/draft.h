// The file behind a PendingFile: one that is being written, and has yet to get its name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "core/internal/descriptor.h"

namespace convoy {

// Where the file system has unnamed files (O_TMPFILE), a draft is one, and the system frees it when
// its process dies. Elsewhere, as on NFS, it is a hidden `.convoy-*.partial` beside its target,
// which its writer keeps locked. The next draft in that directory removes those of dead writers.
// Not thread-safe.
class Draft {
 public:
  enum class Naming : uint8_t { kUnnamedIfPossible, kHidden };

  static absl::StatusOr<std::unique_ptr<Draft>> Create(std::filesystem::path target,
                                                       Naming naming = Naming::kUnnamedIfPossible);

  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();  // Removes the file, unless it was published.

  // Open for writing.
  int fd() const { return file_.get(); }

  // Moves the file to its target, in place of any file there. Call it once. A `durable` file is
  // synced first, so that it is whole even after a power cut.
  absl::Status Publish(bool durable = true);

 private:
  explicit Draft(std::filesystem::path target);

  bool OpenUnnamed();
  absl::Status OpenHidden();

  const std::filesystem::path target_;
  Descriptor file_;
  std::filesystem::path hidden_name_;  // Empty while the file is unnamed, and once it is published.
};

// Removes the hidden drafts in `directory` whose writers are dead, as far as it is allowed to.
void RemoveDeadDrafts(const std::filesystem::path& directory);

}  // namespace convoy
