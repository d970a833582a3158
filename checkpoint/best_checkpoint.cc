#include "checkpoint/internal/best_checkpoint.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/manifest.h"

namespace convoy {
namespace {

// Older manifests do not say which way is better. The name of KeepBest's state does, if they have
// that state.
std::optional<bool> HigherIsBetter(const Manifest& manifest) {
  if (manifest.higher_is_better) return manifest.higher_is_better;
  for (const bool higher : {false, true}) {
    const std::string name = absl::StrCat("optional/keep_best/", higher ? "highest/" : "lowest/",
                                          manifest.metric_name, "/best");
    if (std::ranges::count(manifest.tensors, name, &StoredTensor::name) > 0) return higher;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<BestCheckpoint> FindBestCheckpoint(
    FileSystem& files, const std::map<int64_t, std::filesystem::path>& checkpoints,
    std::vector<absl::Status>& passed_over) {
  std::vector<BestCheckpoint> scored;
  std::optional<bool> higher_is_better;
  for (const auto& [step, path] : checkpoints) {
    const absl::StatusOr<Manifest> manifest = ReadManifest(files, path);
    if (absl::IsDataLoss(manifest.status())) {
      passed_over.push_back(manifest.status());
    } else if (!manifest.ok()) {
      return manifest.status();
    } else if (manifest->metric && !std::isnan(*manifest->metric)) {
      scored.push_back({step, *manifest->metric, manifest->metric_name});
      higher_is_better = HigherIsBetter(*manifest);
    }
  }
  if (scored.empty()) {
    return absl::NotFoundError(
        "none of its checkpoints has a metric. Train with keep_best, or choose a step.");
  }
  const std::string name = scored.back().metric_name;
  std::erase_if(scored, [&](const BestCheckpoint& other) { return other.metric_name != name; });
  if (!higher_is_better && scored.size() > 1) {
    std::string values;
    for (const BestCheckpoint& one : scored) {
      absl::StrAppend(&values, "\n  step ", one.step, ": ", one.metric);
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "it does not record whether a higher metric is the better one. Choose a step:", values));
  }
  // Of two equal values, this takes the earlier.
  const double sign = higher_is_better.value_or(false) ? -1 : 1;
  return std::ranges::min(scored, {}, [&](const BestCheckpoint& one) { return sign * one.metric; });
}

}  // namespace convoy
