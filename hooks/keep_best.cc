#include "hooks/keep_best.h"

#include <algorithm>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/manifest.h"
#include "checkpoint/internal/run_directory.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "hooks/metric_watcher.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

constexpr int kMostKept = 10'000;

class BestKeeper final : public MetricWatcher {
 public:
  explicit BestKeeper(const KeepBest& options)
      : MetricWatcher(options.metric, options.higher_is_better, options.every), options_(options) {}

  absl::Status Begin(Scaffold& scaffold) override {
    if (options_.count < 1 || options_.count > kMostKept) {
      return absl::InvalidArgumentError(
          absl::StrCat("It needs a count from 1 to ", kMostKept, "."));
    }
    best_.assign(options_.count, worst());
    return AddState(scaffold, "optional/keep_best/", {{"best", best_}});
  }

 private:
  void See(HookContext& context, double value) override {
    if (!IsBetter(value, best_.back())) return;
    best_.back() = value;
    std::ranges::sort(best_, [this](double a, double b) { return IsBetter(a, b); });
    context.SaveTogether(value);
  }

  bool takes_closing_value() const override { return true; }

  // Retention and `convoy export --best` rank checkpoints by their manifests. So the value counts
  // without being in `best_`. An extended run may then save a step that retention soon drops.
  absl::Status SeeAtClose(HookContext& context, double value) override {
    const std::shared_ptr<Saver> saver = context.session().saver();
    const int64_t step = context.global_step();
    if (!IsBetter(value, best_.back()) || saver->latest_step() != step) return absl::OkStatus();
    return Prefix(absl::StrCat("Step ", step, " is saved, but cannot be marked as one of the best ",
                               "until the job is run again: "),
                  AddMetric(context.job().services().file_system(),
                            RunPaths(saver->run_dir()).Committed(step), value));
  }

  // Replaces the manifest atomically, unless it already has a value of this metric.
  absl::Status AddMetric(FileSystem& files, const std::filesystem::path& checkpoint,
                         double value) const {
    CONVOY_ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(files, checkpoint));
    if (manifest.metric && manifest.metric_name == options_.metric) return absl::OkStatus();
    manifest.metric = value;
    manifest.metric_name = options_.metric;
    manifest.higher_is_better = options_.higher_is_better;
    CONVOY_ASSIGN_OR_RETURN(const std::string bytes, EncodeManifest(manifest));
    CONVOY_ASSIGN_OR_RETURN(const auto file, files.CreatePending(checkpoint / kManifestName));
    CONVOY_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(bytes))));
    CONVOY_RETURN_IF_ERROR(file->Publish());
    return files.SyncDirectory(checkpoint);
  }

  bool has_seen() const override { return best_.front() != worst(); }

  const KeepBest options_;
  std::vector<double> best_;  // Sorted with the best value first.
};

}  // namespace

std::shared_ptr<Hook> KeepBestHook(const KeepBest& options) {
  return std::make_shared<BestKeeper>(options);
}

}  // namespace convoy
