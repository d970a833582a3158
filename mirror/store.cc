#include "mirror/store.h"

#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "checkpoint/internal/run_directory.h"
#include "core/internal/macros.h"
#include "remote/internal/s3.h"

namespace convoy::mirror {

absl::StatusOr<Checkpoint> Checkpoint::Of(const Manifest& manifest) {
  CONVOY_ASSIGN_OR_RETURN(const std::string bytes, EncodeManifest(manifest));
  return Checkpoint{.digest = Sha256(bytes),
                    .summary = CheckpointSummary{manifest.step, manifest.time - manifest.run_start,
                                                 manifest.metric, manifest.metric_name},
                    .run_start = manifest.run_start};
}

std::optional<int64_t> NewestStep(const Folders& folders) {
  for (const auto& [step, folder] : std::views::reverse(folders)) {
    if (folder.is_committed()) return step;
  }
  return std::nullopt;
}

Store::Store(const std::string& url, RemoteOptions options)
    : url_(url.substr(0, url.find_last_not_of('/') + 1)), client_(std::move(options)) {}

std::string Store::UrlOf(int64_t step) const { return RunPaths(url_).Committed(step).string(); }

absl::Status Store::CheckIsWritable(const std::string& token) {
  CONVOY_RETURN_IF_ERROR(Write("write-test.txt", token));
  CONVOY_RETURN_IF_ERROR(Read("write-test.txt").status());
  return Write("write-test.txt", std::nullopt);
}

absl::StatusOr<Folders> Store::List() {
  const std::string prefix = url_ + "/checkpoints/";
  Folders folders;
  CONVOY_RETURN_IF_ERROR(s3::List(client_, {.prefix = prefix}, [&](const ObjectInfo& object) {
    const std::pair<std::string, std::string> names =
        absl::StrSplit(object.location.substr(prefix.size()), absl::MaxSplits('/', 1));
    const std::optional<int64_t> step = ParseStep(names.first);
    if (step && IsCheckpointFileName(names.second)) folders[*step].files.insert(names.second);
    return true;
  }));
  return folders;
}

absl::StatusOr<Checkpoint> Store::Describe(int64_t step) {
  const std::string url = absl::StrCat(UrlOf(step), "/", kManifestName);
  CONVOY_ASSIGN_OR_RETURN(const std::string bytes, s3::Get(client_, url));
  const absl::StatusOr<Manifest> manifest = DecodeManifest(bytes, url);
  if (absl::IsDataLoss(manifest.status()) || (manifest.ok() && manifest->step != step)) {
    return Checkpoint{.digest = Sha256(bytes)};
  }
  CONVOY_RETURN_IF_ERROR(manifest.status());
  return Checkpoint::Of(*manifest);
}

absl::Status Store::Upload(FileSystem& files, const std::filesystem::path& from, int64_t step,
                           const std::string& name) {
  CONVOY_ASSIGN_OR_RETURN(const auto file, files.OpenForReading(from / name));
  return s3::Upload(client_, absl::StrCat(UrlOf(step), "/", name), *file);
}

absl::Status Store::Delete(int64_t step, const Folder& folder) {
  const std::string prefix = UrlOf(step) + "/";
  if (folder.is_committed()) CONVOY_RETURN_IF_ERROR(s3::Delete(client_, prefix + kManifestName));
  for (const std::string& name : folder.files) {
    if (name != kManifestName) CONVOY_RETURN_IF_ERROR(s3::Delete(client_, prefix + name));
  }
  return absl::OkStatus();
}

absl::Status Store::AbortUnfinishedUploads() {
  return s3::AbortUploads(client_, url_ + "/checkpoints/step-");
}

absl::StatusOr<std::optional<std::string>> Store::Read(const std::string& name) {
  absl::StatusOr<std::string> text = s3::Get(client_, absl::StrCat(url_, "/", name));
  if (absl::IsNotFound(text.status())) return std::nullopt;
  CONVOY_RETURN_IF_ERROR(text.status());
  return *std::move(text);
}

absl::Status Store::Write(const std::string& name, const std::optional<std::string>& text) {
  const std::string url = absl::StrCat(url_, "/", name);
  return text ? s3::Put(client_, url, *text) : s3::Delete(client_, url);
}

}  // namespace convoy::mirror
