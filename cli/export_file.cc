#include "cli/export_file.h"

#include <algorithm>
#include <functional>
#include <span>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "checkpoint/internal/hugging_face.h"
#include "checkpoint/internal/manifest.h"
#include "checkpoint/internal/safetensors.h"
#include "checkpoint/internal/tensorflow_prefix.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using Path = std::filesystem::path;

// Returns the output path with links resolved. It refuses any path that the export must not
// replace.
absl::StatusOr<Path> ResolveOutputFile(const Path& output, const TensorSource::Contents& source) {
  const auto refuse = [&](absl::string_view reason) {
    return absl::InvalidArgumentError(absl::StrCat(reason, ". Name another file."));
  };
  if (!output.has_filename()) return refuse("it is no file name");
  std::error_code error;
  Path path = weakly_canonical(absolute(output), error);
  if (error) return refuse(error.message());
  if (!is_directory(path.parent_path(), error)) return refuse("its directory does not exist");
  for (const Path& name : {path, absolute(output)}) {
    if (IsCheckpointFileName(name.filename().string()) &&
        IsCheckpoint(*MakePosixFileSystem(), name.parent_path())) {
      return refuse("it belongs to a convoy checkpoint");
    }
  }
  if (!exists(path, error)) return path;
  if (is_directory(path, error)) {
    return absl::InvalidArgumentError(
        "it is a folder. Name another file, or end the name with / to export into the folder.");
  }
  if (!is_regular_file(path, error)) return refuse("it is not a regular file");
  if (equivalent(path, source.path, error)) return refuse("it is the source");
  for (const Path& shard : source.shards) {
    if (equivalent(path, shard, error)) return refuse("it is a shard of the source");
  }
  for (const Path& name : {path, output}) {
    if (const auto prefix = FindTensorFlowPrefix(name); !prefix.ok() || prefix->has_value()) {
      return refuse("it belongs to a TensorFlow checkpoint");
    }
  }
  return path;
}

}  // namespace

absl::Status AppendTensors(TensorSource& source, const ExportedNames& names,
                           const HeldSignals& signals, PendingFile& file) {
  std::vector<SafetensorsEntry> entries;
  size_t largest = 0;
  for (const auto& [in_file, in_source] : names) {
    entries.push_back({in_file, source.contents().tensors.at(in_source)});
    largest = std::max(largest, entries.back().spec.bytes());
  }
  // Wider dtypes come first, which keeps every tensor aligned.
  std::ranges::stable_sort(entries, std::greater(), [](const SafetensorsEntry& entry) {
    return DTypeBits(entry.spec.dtype);
  });
  CONVOY_ASSIGN_OR_RETURN(const std::string header,
                          EncodeSafetensorsHeader(entries, hugging_face::FileMetadata()));
  CONVOY_RETURN_IF_ERROR(signals.Append(file, std::as_bytes(std::span(header))));
  std::vector<std::byte> buffer(largest);
  for (const SafetensorsEntry& entry : entries) {
    const auto bytes = std::span(buffer).first(entry.spec.bytes());
    CONVOY_RETURN_IF_ERROR(source.Read(names.at(entry.name), bytes));
    CONVOY_RETURN_IF_ERROR(signals.Append(file, bytes));
  }
  return signals.Check();
}

absl::Status ReplaceFile(TensorSource& source, const ExportedNames& names, const Path& path) {
  const auto files = MakePosixFileSystem();
  const HeldSignals signals;
  CONVOY_ASSIGN_OR_RETURN(const auto file, files->CreatePending(path));
  CONVOY_RETURN_IF_ERROR(AppendTensors(source, names, signals, *file));
  CONVOY_RETURN_IF_ERROR(file->Publish());
  // Ignore errors: the file is already in place, and some file systems cannot sync a directory.
  files->SyncDirectory(path.parent_path()).IgnoreError();
  return absl::OkStatus();
}

absl::Status ExportFile(TensorSource& source, const ExportedNames& names, const Path& output) {
  CONVOY_ASSIGN_OR_RETURN(const Path path, ResolveOutputFile(output, source.contents()));
  return ReplaceFile(source, names, path);
}

}  // namespace convoy
