#include "cli/sources.h"

#include <iostream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "checkpoint/internal/best_checkpoint.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "core/internal/wording.h"
#include "remote/internal/object_file_system.h"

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
  const StoragePlace place = PlaceOf(path);
  return ListCheckpoints(*place.files, place.path)
      .value_or(std::map<int64_t, std::filesystem::path>());
}

absl::StatusOr<std::optional<int64_t>> ChooseStep(const std::string& run_dir,
                                                  std::optional<int64_t> step, bool wants_best) {
  if (!wants_best) return step;
  const auto checkpoints = RunCheckpoints(run_dir);
  if (checkpoints.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--best needs a run directory with checkpoints, and ", run_dir, " is none"));
  }
  std::vector<absl::Status> passed_over;
  const auto best = FindBestCheckpoint(*PlaceOf(run_dir).files, checkpoints, passed_over);
  for (const absl::Status& damage : passed_over) {
    std::cerr << "convoy: --best passes over a checkpoint: " << damage.message() << '\n';
  }
  CONVOY_RETURN_IF_ERROR(
      Prefix(absl::StrCat("Cannot find the best checkpoint of ", run_dir, ": "), best.status()));
  std::cout << "The best checkpoint is step " << best->step << ", with "
            << (best->metric_name.empty() ? "the metric" : Printable(best->metric_name)) << ' '
            << best->metric << '\n';
  return best->step;
}

void NoteSkipped(const TensorSource& source, absl::string_view prefix) {
  for (const std::string& name : source.contents().skipped) {
    if (!absl::StartsWith(name, prefix)) continue;
    std::cerr << "convoy: '" << Printable(name) << "' of " << source.contents().path.string()
              << " is skipped: it is a string, a variant or another type that safetensors lacks\n";
  }
}

}  // namespace convoy
