#include "checkpoint/import/sharded_source.h"

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checkpoint/import/safetensors_source.h"
#include "checkpoint/internal/hugging_face.h"
#include "checkpoint/source_checks.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"
#include "core/internal/wording.h"

namespace convoy {
namespace {

constexpr uint64_t kMaxShardIndexBytes = 100'000'000;

using ShardsByFile = std::map<std::string, std::unique_ptr<TensorSource>>;

class ShardedSource final : public TensorSource {
 public:
  ShardedSource(const std::filesystem::path& index, hugging_face::WeightMap files,
                ShardsByFile shards)
      : contents_{.format = "safetensors shards", .path = index, .checksummed = false},
        files_(std::move(files)),
        shards_(std::move(shards)) {
    for (const auto& [file, shard] : shards_) contents_.shards.push_back(shard->contents().path);
    for (const auto& [name, file] : files_) {
      contents_.tensors.emplace(name, shards_.at(file)->contents().tensors.at(name));
    }
  }

  const Contents& contents() const override { return contents_; }

  absl::Status Read(const std::string& name, std::span<std::byte> out) override {
    CONVOY_RETURN_IF_ERROR(CheckReadable(contents_, name, out.size()));
    return shards_.at(files_.at(name))->Read(name, out);
  }

  absl::Status Verify() override {
    for (const auto& [file, shard] : shards_) CONVOY_RETURN_IF_ERROR(shard->Verify());
    return absl::OkStatus();
  }

 private:
  Contents contents_;
  const hugging_face::WeightMap files_;
  const ShardsByFile shards_;
};

absl::StatusOr<hugging_face::WeightMap> ReadShardIndex(FileSystem& storage,
                                                       const std::filesystem::path& index) {
  CONVOY_ASSIGN_OR_RETURN(const auto file, storage.OpenForReading(index));
  if (file->size() > kMaxShardIndexBytes) {
    return absl::InvalidArgumentError(absl::StrCat(index.string(), " has ", file->size(),
                                                   " bytes, and the limit for an index is ",
                                                   kMaxShardIndexBytes));
  }
  CONVOY_ASSIGN_OR_RETURN(const std::string text, ReadUpTo(*file, kMaxShardIndexBytes));
  CONVOY_RETURN_IF_ERROR(CheckIsNoLfsPointer(index, text));
  return hugging_face::DecodeIndex(text, index.string());
}

absl::StatusOr<ShardsByFile> OpenListedShards(FileSystem& storage,
                                              const std::filesystem::path& index,
                                              const hugging_face::WeightMap& files) {
  std::set<std::string> distinct;
  for (const auto& [name, file] : files) distinct.insert(file);
  ShardsByFile shards;
  std::vector<std::string> missing;
  for (const std::string& file : distinct) {
    auto shard = OpenSafetensors(storage, index.parent_path() / file);
    if (absl::IsNotFound(shard.status())) {
      missing.push_back(file);
    } else {
      CONVOY_ASSIGN_OR_RETURN(shards[file], std::move(shard));
    }
  }
  if (missing.empty()) return shards;
  return absl::DataLossError(absl::StrCat(
      index.string(), " lists ", Counted(distinct.size(), "shard"), ", but its folder lacks '",
      absl::StrJoin(missing, "', '"), "'. Fetch or copy the whole folder."));
}

// Checks the index against the shards, and adds the tensors that it leaves out, since transformers
// loads those too.
absl::Status CompleteIndex(const std::filesystem::path& index, const ShardsByFile& shards,
                           hugging_face::WeightMap& files) {
  const auto mismatch = [&](absl::string_view problem) {
    return absl::DataLossError(absl::StrCat(index.string(), " does not match its shards: ", problem,
                                            ". Fetch or copy the whole folder again."));
  };
  for (const auto& [name, file] : files) {
    if (shards.at(file)->contents().tensors.contains(name)) continue;
    return mismatch(absl::StrCat(file, " lacks '", name, "'"));
  }
  hugging_face::WeightMap unlisted;
  for (const auto& [file, shard] : shards) {
    for (const auto& [name, spec] : shard->contents().tensors) {
      if (files.contains(name) || unlisted.emplace(name, file).second) continue;
      return mismatch(absl::StrCat("it does not list '", name, "', which is in both ",
                                   unlisted.at(name), " and ", file));
    }
  }
  files.merge(unlisted);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<TensorSource>> OpenShards(FileSystem& storage,
                                                         const std::filesystem::path& index) {
  CONVOY_ASSIGN_OR_RETURN(hugging_face::WeightMap files, ReadShardIndex(storage, index));
  CONVOY_ASSIGN_OR_RETURN(ShardsByFile shards, OpenListedShards(storage, index, files));
  CONVOY_RETURN_IF_ERROR(CompleteIndex(index, shards, files));
  return std::make_unique<ShardedSource>(index, std::move(files), std::move(shards));
}

}  // namespace convoy
