#include "checkpoint/internal/checkpoint_copy.h"

#include <algorithm>
#include <span>

#include "checkpoint/internal/data_file.h"
#include "checkpoint/internal/page_buffer.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

absl::Status CopyDataFiles(CheckpointReader& reader, FileSystem& files,
                           const std::filesystem::path& folder,
                           const std::function<absl::Status()>& check) {
  PageBuffer buffer;
  CONVOY_RETURN_IF_ERROR(buffer.Reserve(DataFile::kChunkBytes));
  for (uint32_t index = 0; index < reader.manifest().files.size(); ++index) {
    const StoredFile& stored = reader.manifest().files[index];
    CONVOY_ASSIGN_OR_RETURN(const auto file, files.Create(folder / DataFileName(stored.rank)));
    for (uint64_t at = 0; at < stored.size; at += DataFile::kChunkBytes) {
      CONVOY_RETURN_IF_ERROR(check());
      const std::span chunk =
          buffer.bytes(0, std::min<uint64_t>(DataFile::kChunkBytes, stored.size - at));
      CONVOY_RETURN_IF_ERROR(reader.Read({{index, at, chunk.size()}}, chunk));
      CONVOY_RETURN_IF_ERROR(file->Append(chunk));
    }
    CONVOY_RETURN_IF_ERROR(file->Sync());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CommitCopy(CheckpointReader& reader, FileSystem& files, RunDirectory& directory,
                        const std::function<absl::Status()>& check) {
  const int64_t step = reader.manifest().step;
  CONVOY_RETURN_IF_ERROR(directory.Stage(step));
  absl::Status status =
      CopyDataFiles(reader, files, directory.paths().Staging(step, directory.token()), check);
  if (status.ok()) status = directory.Commit(reader.manifest());
  if (!status.ok()) directory.Discard(step).IgnoreError();
  return status;
}

}  // namespace convoy
