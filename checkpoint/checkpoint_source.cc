#include "checkpoint/internal/checkpoint_source.h"

#include <algorithm>
#include <string>
#include <utility>

#include "checkpoint/internal/checkpoint_reader.h"
#include "checkpoint/internal/run_directory.h"
#include "checkpoint/source_checks.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

class CheckpointSource final : public TensorSource {
 public:
  CheckpointSource(std::shared_ptr<FileSystem> files, CheckpointReader reader)
      : files_(std::move(files)),
        reader_(std::move(reader)),
        contents_{.format = kCheckpointFormat,
                  .path = reader_.directory(),
                  .step = reader_.manifest().step} {
    for (const StoredTensor& tensor : reader_.manifest().tensors) {
      contents_.tensors[tensor.FullName()] = tensor.spec;
      tensors_[tensor.FullName()] = &tensor;
    }
  }

  const Contents& contents() const override { return contents_; }

  absl::Status Read(const std::string& name, std::span<std::byte> out) override {
    CONVOY_RETURN_IF_ERROR(CheckReadable(contents_, name, out.size()));
    return reader_.Read(tensors_.at(name)->pieces, out);
  }

  absl::Status Verify() override {
    Extents everything;
    for (uint32_t file = 0; file < reader_.manifest().files.size(); ++file) {
      everything.push_back({.file = file, .size = reader_.manifest().files[file].size});
    }
    return reader_.Verify(everything);
  }

 private:
  const std::shared_ptr<FileSystem> files_;
  CheckpointReader reader_;
  Contents contents_;
  std::map<std::string, const StoredTensor*> tensors_;
};

}  // namespace

bool IsCheckpoint(FileSystem& files, const std::filesystem::path& directory) {
  const auto names = files.List(directory);
  return names.ok() && std::ranges::any_of(*names, IsCheckpointFileName);
}

absl::StatusOr<std::map<int64_t, std::filesystem::path>> ListCheckpoints(
    FileSystem& files, const std::filesystem::path& run_dir) {
  const RunPaths paths(run_dir);
  CONVOY_ASSIGN_OR_RETURN(const auto names, files.List(paths.checkpoints()));
  std::map<int64_t, std::filesystem::path> checkpoints;
  for (const std::string& name : names) {
    const std::optional<int64_t> step = ParseStep(name);
    if (!step) continue;
    // In a mirror no rename commits a checkpoint. Its manifest does, which is uploaded last.
    const bool is_unfinished =
        IsUrl(run_dir.string()) &&
        absl::IsNotFound(files.OpenForReading(paths.Committed(*step) / kManifestName).status());
    if (!is_unfinished) checkpoints[*step] = paths.Committed(*step);
  }
  return checkpoints;
}

absl::StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(
    std::shared_ptr<FileSystem> files, const std::filesystem::path& directory) {
  CONVOY_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(*files, directory));
  return std::make_unique<CheckpointSource>(std::move(files), std::move(reader));
}

}  // namespace convoy
