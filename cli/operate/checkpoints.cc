#include <algorithm>
#include <iostream>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checkpoint/internal/best_checkpoint.h"
#include "checkpoint/internal/checkpoint_reader.h"
#include "checkpoint/internal/run_directory.h"
#include "cli/operate/commands.h"
#include "cli/operate/running_job.h"
#include "cli/operate/table.h"
#include "cli/sources.h"
#include "core/internal/macros.h"
#include "nlohmann/json.hpp"

namespace convoy {
namespace {

// What the listing takes from a manifest, which may be too large to keep.
struct CheckpointFacts {
  absl::Time time;
  uint64_t bytes = 0;
  size_t ranks = 0;
  std::optional<double> metric;
  std::string metric_name;
};

struct ListedCheckpoint {
  int64_t step = 0;
  std::string set_aside;  // The words before "step-N" in its name, such as "damaged", if any.
  std::filesystem::path path;
  absl::StatusOr<CheckpointFacts> facts;
  bool is_best = false;
};

// Reads a name such as "step-8" or "rolled-back-step-8.2".
std::optional<ListedCheckpoint> FromFolderName(absl::string_view name) {
  ListedCheckpoint listed;
  if (const size_t dash = name.rfind("-step-"); dash != absl::string_view::npos && name[0] != '.') {
    listed.set_aside = std::string(name.substr(0, dash));
    name.remove_prefix(dash + 1);
    name = name.substr(0, name.find('.'));
  }
  const std::optional<int64_t> step = ParseStep(name);
  if (!step) return std::nullopt;
  listed.step = *step;
  return listed;
}

absl::StatusOr<CheckpointFacts> ReadFacts(FileSystem& files, const std::filesystem::path& path) {
  CONVOY_ASSIGN_OR_RETURN(const CheckpointReader reader, CheckpointReader::Open(files, path));
  const Manifest& manifest = reader.manifest();
  CheckpointFacts facts{.time = manifest.time,
                        .ranks = manifest.ranks.size(),
                        .metric = manifest.metric,
                        .metric_name = manifest.metric_name};
  for (const StoredFile& file : manifest.files) facts.bytes += file.size;
  return facts;
}

absl::StatusOr<std::vector<ListedCheckpoint>> ListAll(const std::filesystem::path& run_dir) {
  const std::shared_ptr<FileSystem> files = MakePosixFileSystem();
  const std::filesystem::path folder = RunPaths(run_dir).checkpoints();
  std::vector<ListedCheckpoint> all;
  const auto names = files->List(folder);
  if (absl::IsNotFound(names.status())) return all;
  CONVOY_RETURN_IF_ERROR(names.status());
  std::vector<absl::Status> unread;
  const auto best = FindBestCheckpoint(*files, RunCheckpoints(run_dir), unread);
  for (const std::string& name : *names) {
    std::optional<ListedCheckpoint> listed = FromFolderName(name);
    if (!listed) continue;
    listed->path = folder / name;
    listed->facts = ReadFacts(*files, listed->path);
    listed->is_best = listed->set_aside.empty() && best.ok() && best->step == listed->step;
    // A running job deletes its old checkpoints at any time.
    if (std::error_code error; listed->facts.ok() || exists(listed->path, error)) {
      all.push_back(*std::move(listed));
    }
  }
  std::ranges::sort(all, {},
                    [](const ListedCheckpoint& one) { return std::tie(one.step, one.path); });
  return all;
}

nlohmann::json CheckpointAsJson(const ListedCheckpoint& listed) {
  const nlohmann::json null;
  nlohmann::json object = {{"step", listed.step}, {"path", listed.path.string()},
                           {"set_aside", null},   {"best", listed.is_best},
                           {"error", null},       {"time", null},
                           {"bytes", null},       {"ranks", null},
                           {"metric", null},      {"metric_name", null}};
  if (!listed.set_aside.empty()) object["set_aside"] = listed.set_aside;
  if (!listed.facts.ok()) {
    object["error"] = std::string(listed.facts.status().message());
    return object;
  }
  object["time"] = absl::ToDoubleSeconds(listed.facts->time - absl::UnixEpoch());
  object["bytes"] = listed.facts->bytes;
  object["ranks"] = listed.facts->ranks;
  if (listed.facts->metric) {
    object["metric"] = *listed.facts->metric;
    object["metric_name"] = listed.facts->metric_name;
  }
  return object;
}

TableRow CheckpointAsRow(const ListedCheckpoint& listed) {
  std::vector<std::string> notes;
  if (listed.is_best) notes.emplace_back("best");
  if (!listed.set_aside.empty()) notes.push_back("set aside as " + listed.path.filename().string());
  if (!listed.facts.ok()) {
    notes.emplace_back(listed.facts.status().message());
    return {absl::StrCat(listed.step), "", "", "", "", absl::StrJoin(notes, "; ")};
  }
  const CheckpointFacts& facts = *listed.facts;
  std::string metric = facts.metric ? absl::StrFormat("%.6g", *facts.metric) : "";
  if (facts.metric && !facts.metric_name.empty()) metric = facts.metric_name + " " + metric;
  return {absl::StrCat(listed.step),
          absl::FormatTime("%Y-%m-%d %H:%M:%S", facts.time, absl::LocalTimeZone()),
          FormatBytes(static_cast<double>(facts.bytes)),
          absl::StrCat(facts.ranks),
          metric,
          absl::StrJoin(notes, "; ")};
}

}  // namespace

absl::StatusOr<int> ShowCheckpoints(const CheckpointsOptions& options) {
  CONVOY_RETURN_IF_ERROR(CheckIsRun(options.run_dir));
  CONVOY_ASSIGN_OR_RETURN(const std::vector<ListedCheckpoint> all, ListAll(options.run_dir));
  if (options.json) {
    nlohmann::json object = {{"checkpoints", nlohmann::json::array()}};
    for (const auto& listed : all) object["checkpoints"].push_back(CheckpointAsJson(listed));
    std::cout << object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  } else if (all.empty()) {
    std::cout << options.run_dir << " has no checkpoints.\n";
  } else {
    std::vector<TableRow> rows = {{"Step", "Saved", "Size", "Ranks", "Metric", "Note"}};
    for (const auto& listed : all) rows.push_back(CheckpointAsRow(listed));
    std::cout << FormatTable(std::move(rows));
  }
  return 0;
}

}  // namespace convoy
