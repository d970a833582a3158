#include "cli/export_folder.h"

#include <algorithm>
#include <span>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "checkpoint/internal/folder_update.h"
#include "checkpoint/internal/hugging_face.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using Path = std::filesystem::path;

absl::Status CheckOutputFolder(const Path& folder, const TensorSource::Contents& source) {
  const auto refuse = [&](absl::string_view reason) {
    return absl::InvalidArgumentError(absl::StrCat(reason, ". Name another folder."));
  };
  std::error_code error;
  if (!is_directory(folder, error)) {
    if (exists(symlink_status(folder, error))) return refuse("it exists, and is no folder");
    if (is_directory(absolute(folder).parent_path(), error)) return absl::OkStatus();
    return refuse("the directory above it does not exist");
  }
  if (IsCheckpoint(*MakePosixFileSystem(), folder)) return refuse("it is a convoy checkpoint");
  std::vector<Path> read = source.shards;
  read.push_back(source.path);
  for (const Path& file : read) {
    for (const Path& name : {absolute(file), weakly_canonical(file, error)}) {
      if (hugging_face::IsWeightFileName(name.filename().string()) &&
          equivalent(name.parent_path(), folder, error)) {
        return refuse("it holds the source");
      }
    }
  }
  return absl::OkStatus();
}

// A config.json that the export does not replace belongs to the weights that lie beside it. It can
// describe the new ones too only if they have the same names and shapes.
absl::Status CheckConfigCanStay(const Path& folder, const TensorSource::Contents& source,
                                const ExportedNames& names) {
  std::error_code error;
  if (!exists(folder / hugging_face::kConfigName, error)) return absl::OkStatus();
  const bool is_single = exists(folder / hugging_face::kWeightsName, error);
  const auto old = OpenTensorSource(
      folder / (is_single ? hugging_face::kWeightsName : hugging_face::kIndexName));
  if (!old.ok()) return absl::OkStatus();
  const auto is_alike = [&](const auto& name, const auto& tensor) {
    return name.first == tensor.first &&
           source.tensors.at(name.second).shape == tensor.second.shape;
  };
  if (std::ranges::equal(names, (*old)->contents().tensors, is_alike)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "its config.json belongs to weights with other names or shapes, and the source has no config "
      "to replace it. Name another folder, or remove config.json. If it does describe the new "
      "weights, remove the old ones instead.");
}

// Whether model.safetensors is the only file to change, and no other export is under way or has
// left files behind.
bool ChangesOneFile(FileSystem& files, const Path& folder,
                    const std::optional<std::string>& config) {
  const auto names = files.List(folder);
  const auto is_other = [](const std::string& name) {
    return name.starts_with(".convoy-") ||
           (hugging_face::IsWeightFileName(name) && name != hugging_face::kWeightsName);
  };
  if (!names.ok() || std::ranges::any_of(*names, is_other)) return false;
  if (std::error_code error; !is_regular_file(folder / hugging_face::kWeightsName, error)) {
    return false;
  }
  if (!config) return true;
  const auto old = files.OpenForReading(folder / hugging_face::kConfigName);
  return old.ok() && ReadUpTo(**old, config->size() + 1).value_or("") == *config;
}

std::vector<ExportedNames> DivideIntoShards(const TensorSource::Contents& source,
                                            const ExportedNames& names, uint64_t shard_bytes) {
  std::vector<ExportedNames> shards(1);
  uint64_t filled = 0;
  for (const auto& name : names) {
    const uint64_t bytes = source.tensors.at(name.second).bytes();
    if (!shards.back().empty() && filled + bytes > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().insert(name);
    filled += bytes;
  }
  return shards;
}

absl::Status AddText(FolderUpdate& update, const std::string& name, const std::string& text) {
  CONVOY_ASSIGN_OR_RETURN(PendingFile* const file, update.Add(name));
  return file->Append(std::as_bytes(std::span(text)));
}

// The file that readers start from, which is the single file or else the index, is added last.
absl::Status AddWeights(FolderUpdate& update, TensorSource& source,
                        const std::vector<ExportedNames>& shards, const HeldSignals& signals) {
  hugging_face::WeightMap index;
  uint64_t bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file_name = shards.size() == 1
                                      ? hugging_face::kWeightsName
                                      : hugging_face::ShardName(i + 1, shards.size());
    CONVOY_ASSIGN_OR_RETURN(PendingFile* const file, update.Add(file_name));
    CONVOY_RETURN_IF_ERROR(AppendTensors(source, shards[i], signals, *file));
    for (const auto& [name, in_source] : shards[i]) {
      index[name] = file_name;
      bytes += source.contents().tensors.at(in_source).bytes();
    }
  }
  if (shards.size() == 1) return absl::OkStatus();
  return AddText(update, hugging_face::kIndexName, hugging_face::EncodeIndex(index, bytes));
}

}  // namespace

absl::Status ExportFolder(TensorSource& source, const ExportedNames& names,
                          const std::optional<std::string>& config, uint64_t shard_bytes,
                          const Path& folder) {
  CONVOY_RETURN_IF_ERROR(CheckOutputFolder(folder, source.contents()));
  if (!config) CONVOY_RETURN_IF_ERROR(CheckConfigCanStay(folder, source.contents(), names));
  const auto files = MakePosixFileSystem();
  const auto shards = DivideIntoShards(source.contents(), names, shard_bytes);
  // One rename can replace one file, so then the folder opens whenever the export is killed.
  if (shards.size() == 1 && ChangesOneFile(*files, folder, config)) {
    return ReplaceFile(source, names, folder / hugging_face::kWeightsName);
  }
  const HeldSignals signals;
  CONVOY_ASSIGN_OR_RETURN(const auto update, FolderUpdate::Begin(*files, folder));
  if (config) CONVOY_RETURN_IF_ERROR(AddText(*update, hugging_face::kConfigName, *config));
  CONVOY_RETURN_IF_ERROR(AddWeights(*update, source, shards, signals));
  const auto is_entry = [](const std::string& name) {
    return name == hugging_face::kWeightsName || name == hugging_face::kIndexName;
  };
  return update->Commit(
      is_entry, [](const std::string& name) { return hugging_face::IsWeightFileName(name); });
}

}  // namespace convoy
