#include "metrics/mlflow/remote_run.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/internal/environment.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "metrics/mlflow/keys.h"
#include "metrics/utf8.h"

namespace convoy::mlflow {
namespace {

using Entries = std::map<std::string, std::string>;

constexpr const char* kIdTag = "convoy.run_id";
// A parameter may have 6000 characters, and a tag 5000 or 8000, depending on the server's version.
constexpr size_t kLongestValue = 4990;
constexpr size_t kLongestRunName = 240;

std::string Shortened(const std::string& text, size_t most = kLongestValue) {
  return StoredText(text.size() <= most ? text : text.substr(0, most) + "...");
}

Entries EntriesOf(const Json& run, const char* kind) {
  Entries entries;
  for (const Json& entry : ListIn(run.value("data", Json::object()), kind)) {
    entries[entry.at("key").get<std::string>()] = entry.value("value", "");
  }
  return entries;
}

// Returns a line that a shell would split into `words`.
std::string CommandLine(const std::vector<std::string>& words) {
  const auto is_plain = [](char one) {
    return absl::ascii_isalnum(one) || absl::StrContains("_-./:=,+@%", one);
  };
  return absl::StrJoin(words, " ", [&](std::string* line, const std::string& word) {
    if (!word.empty() && std::ranges::all_of(word, is_plain)) return absl::StrAppend(line, word);
    absl::StrAppend(line, "'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
  });
}

Entries TagsOf(const RunRecord& record) {
  int ranks = 0;
  std::vector<std::string> hosts;
  for (const RunRecord::Host& host : record.hosts) {
    hosts.push_back(absl::StrCat(host.name, ":", host.ranks));
    ranks += host.ranks;
  }
  Entries tags = {{kIdTag, record.id},
                  {"convoy.run_dir", record.directory.string()},
                  {"convoy.command", CommandLine(record.command)},
                  {"convoy.hosts", absl::StrJoin(hosts, ",")},
                  {"convoy.ranks", absl::StrCat(ranks)}};
  if (!record.command.empty()) tags["mlflow.source.name"] = record.command.front();
  for (const auto& [name, version] : record.versions) {
    tags[KeyFor("convoy.version." + name)] = version;
  }
  return tags;
}

// A parameter cannot change, so an option that has changed since the first start becomes a tag.
absl::Status Describe(Api& api, const std::string& run_id, const Json& run,
                      const RunRecord& record) {
  const Entries old_params = EntriesOf(run, "params");
  const Entries old_tags = EntriesOf(run, "tags");
  Entries params;
  Entries tags = TagsOf(record);
  for (const auto& [name, value] : record.options) {
    const auto old = old_params.find(KeyFor(name));
    const std::string changed = KeyFor("convoy.changed." + name);
    if (old == old_params.end()) {
      params[KeyFor(name)] = value;
    } else if (old->second != Shortened(value) || old_tags.contains(changed)) {
      tags[changed] = value;
    }
  }
  const auto send = [&](Batch::Kind kind, const Entries& entries) -> absl::Status {
    Batch batch(api, run_id, kind);
    for (const auto& [key, value] : entries) {
      CONVOY_RETURN_IF_ERROR(batch.Add({{"key", key}, {"value", Shortened(value)}}));
    }
    return batch.Send();
  };
  CONVOY_RETURN_IF_ERROR(send(Batch::Kind::kTags, tags));
  return send(Batch::Kind::kParams, params);
}

// Returns the run `run_id`, unless it is missing, is deleted, or belongs to another run of convoy.
absl::StatusOr<std::optional<Json>> UsableRun(Api& api, const std::string& run_id,
                                              const RunRecord& record) {
  if (run_id.empty()) return std::nullopt;
  const absl::StatusOr<Json> answer = api.Get("runs/get", {{"run_id", run_id}});
  if (absl::IsNotFound(answer.status())) return std::nullopt;
  CONVOY_RETURN_IF_ERROR(answer.status());
  const Json& run = answer->at("run");
  const std::string owner = EntriesOf(run, "tags")[kIdTag];
  const bool is_deleted = run.at("info").value("lifecycle_stage", "") == "deleted";
  if (is_deleted || (!owner.empty() && owner != record.id)) return std::nullopt;
  return std::make_optional(run);
}

absl::StatusOr<std::string> ExperimentId(Api& api, const Settings& settings) {
  const std::string name = StoredText(settings.options.experiment);
  if (name.empty()) return settings.experiment_id;
  const auto found = api.Get("experiments/get-by-name", {{"experiment_name", name}});
  if (found.ok()) return found->at("experiment").at("experiment_id").get<std::string>();
  if (!absl::IsNotFound(found.status())) return found.status();
  CONVOY_ASSIGN_OR_RETURN(const Json created, api.Post("experiments/create", {{"name", name}}));
  return created.at("experiment_id").get<std::string>();
}

// The search finds a run whose creation was never confirmed, or whose note was lost with its host.
absl::StatusOr<std::optional<Json>> FindOrCreateRun(Api& api, const Settings& settings,
                                                    const RunRecord& record) {
  CONVOY_ASSIGN_OR_RETURN(const std::string experiment, ExperimentId(api, settings));
  const Json search = {{"experiment_ids", Json::array({experiment})},
                       {"filter", absl::StrCat("tags.`", kIdTag, "` = '", record.id, "'")}};
  CONVOY_ASSIGN_OR_RETURN(const Json found, api.Post("runs/search", search));
  if (const Json runs = ListIn(found, "runs"); !runs.empty()) {
    // If a late request has created a second run, the one in use is that which has been described.
    const auto count_tags = [](const Json& run) { return EntriesOf(run, "tags").size(); };
    return std::make_optional(*std::ranges::max_element(runs, {}, count_tags));
  }
  const std::string& name = settings.options.run_name;
  Json tags = Json::array();
  tags.push_back({{"key", kIdTag}, {"value", record.id}});
  if (const auto user = FromEnvironment("USER")) {
    tags.push_back({{"key", "mlflow.user"}, {"value", Shortened(*user)}});
  }
  const Json wish = {
      {"experiment_id", experiment},
      {"run_name",
       Shortened(name.empty() ? record.directory.filename().string() : name, kLongestRunName)},
      {"start_time", absl::ToUnixMillis(record.time)},
      {"tags", tags}};
  CONVOY_ASSIGN_OR_RETURN(const Json created, api.Post("runs/create", wish));
  return std::make_optional(created.at("run"));
}

}  // namespace

absl::StatusOr<RemoteRun> JoinRun(Api& api, const Settings& settings, const RunRecord& record,
                                  const std::filesystem::path& note, Logger& log) {
  std::string noted;
  std::ifstream(note) >> noted;
  CONVOY_ASSIGN_OR_RETURN(std::optional<Json> run, UsableRun(api, noted, record));
  if (!run) {
    CONVOY_ASSIGN_OR_RETURN(run, UsableRun(api, settings.run_id, record));
  }
  if (!run) {
    CONVOY_ASSIGN_OR_RETURN(run, FindOrCreateRun(api, settings, record));
  }
  const Json& info = run->at("info");
  RemoteRun remote{.id = info.at("run_id").get<std::string>(),
                   .experiment_id = info.at("experiment_id").get<std::string>(),
                   .status = info.value("status", "")};
  remote.latest_metrics = ListIn(run->value("data", Json::object()), "metrics");
  CONVOY_RETURN_IF_ERROR(Describe(api, remote.id, *run, record));
  if (remote.id == noted) return remote;

  for (const std::string& wanted : {noted, settings.run_id}) {
    if (wanted.empty() || wanted == remote.id) continue;
    log.Warning(absl::StrCat("MLflow's run ", wanted, " is missing or deleted, or belongs to ",
                             "another training. This one goes to the run ", remote.id, "."));
  }
  CONVOY_RETURN_IF_ERROR(ReplaceFile(*MakePosixFileSystem(), note, remote.id + "\n"));
  return remote;
}

}  // namespace convoy::mlflow
