#include "checkpoint/import/safetensors_source.h"

#include <utility>

#include "checkpoint/import/checksummed_reader.h"
#include "checkpoint/internal/safetensors.h"
#include "checkpoint/source_checks.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

class SafetensorsSource final : public TensorSource {
 public:
  SafetensorsSource(const std::filesystem::path& path, std::unique_ptr<ReadableFile> file,
                    const SafetensorsHeader& header)
      : contents_{.format = "safetensors", .path = path, .checksummed = false},
        file_(std::move(file)) {
    for (const SafetensorsEntry& entry : header.entries) {
      contents_.tensors.emplace(entry.name, entry.spec);
      offsets_.emplace(entry.name, entry.offset);
    }
  }

  const Contents& contents() const override { return contents_; }

  absl::Status Read(const std::string& name, std::span<std::byte> out) override {
    CONVOY_RETURN_IF_ERROR(CheckReadable(contents_, name, out.size()));
    return file_->ReadAt(offsets_.at(name), out);
  }

  // The format has no checksums, so this only verifies that every byte can be read from the disk.
  absl::Status Verify() override {
    return ChecksummedReader(*file_, 0, file_->size()).Scan(file_->size());
  }

 private:
  Contents contents_;
  std::unique_ptr<ReadableFile> file_;
  std::map<std::string, uint64_t> offsets_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<TensorSource>> OpenSafetensors(FileSystem& files,
                                                              const std::filesystem::path& path) {
  CONVOY_ASSIGN_OR_RETURN(auto file, files.OpenForReading(path));
  CONVOY_ASSIGN_OR_RETURN(const std::string start, ReadUpTo(*file, 64));
  CONVOY_RETURN_IF_ERROR(CheckIsNoLfsPointer(path, start));
  CONVOY_ASSIGN_OR_RETURN(const auto header, ReadSafetensorsHeader(*file, path.string()));
  return std::make_unique<SafetensorsSource>(path, std::move(file), header);
}

}  // namespace convoy
