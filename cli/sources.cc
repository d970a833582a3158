#include "cli/sources.h"

#include <iostream>
#include <vector>

#include "absl/strings/match.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"

namespace convoy {

absl::StatusOr<std::unique_ptr<TensorSource>> OpenSource(const std::filesystem::path& path,
                                                         std::optional<int64_t> step) {
  std::vector<absl::Status> passed_over;
  CONVOY_ASSIGN_OR_RETURN(auto source, OpenTensorSource(path, step, &passed_over));
  for (const absl::Status& damage : passed_over) {
    std::cerr << "convoy: Using " << source->contents().path.string()
              << ", since a newer checkpoint is damaged: " << damage.message() << '\n';
  }
  return source;
}

std::map<int64_t, std::filesystem::path> RunCheckpoints(const std::filesystem::path& path) {
  if (path.empty()) return {};
  return ListCheckpoints(*MakePosixFileSystem(), path)
      .value_or(std::map<int64_t, std::filesystem::path>());
}

void NoteSkipped(const TensorSource& source, absl::string_view prefix) {
  for (const std::string& name : source.contents().skipped) {
    if (!absl::StartsWith(name, prefix)) continue;
    std::cerr << "convoy: '" << Printable(name) << "' of " << source.contents().path.string()
              << " is skipped: it is a string, a variant or another type that safetensors lacks\n";
  }
}

}  // namespace convoy
