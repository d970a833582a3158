#include "adapters/torch/exported/package_archive.h"

#include <ATen/ops/empty.h>
#include <caffe2/serialize/inline_container.h>
#include <nlohmann/json.hpp>
#include <zlib.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/torch/tensor_spec.h"
#include "checkpoint/internal/safetensors.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr const char* kChecksumsEntry = "extra/convoy/checksums.json";

}  // namespace

absl::Status PackageIsDamaged(absl::string_view detail) {
  return absl::DataLossError(
      absl::StrCat("it is damaged (", detail, "). Copy it again, or export the model again."));
}

// One entry as a file of its own. Entries are stored without compression.
class PackageArchive::Entry final : public ReadableFile {
 public:
  Entry(const ReadableFile& file, std::string name, Extent extent)
      : file_(&file), name_(std::move(name)), extent_(extent) {}

  uint64_t size() const override { return extent_.size; }
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const override {
    return file_->ReadAt(extent_.offset + offset, out);
  }

  // Reads the whole entry into `pieces`, one after the other, and checks it.
  absl::Status ReadAll(const std::vector<std::span<std::byte>>& pieces) const {
    uint64_t offset = 0;
    uLong checksum = 0;
    for (const std::span<std::byte> piece : pieces) {
      if (piece.empty()) continue;  // zlib would start anew at a null pointer.
      CONVOY_RETURN_IF_ERROR(ReadAt(offset, piece));
      checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
      offset += piece.size();
    }
    if (checksum == extent_.checksum) return absl::OkStatus();
    return PackageIsDamaged(absl::StrCat(name_, " does not match its checksum"));
  }

 private:
  const ReadableFile* file_;
  std::string name_;
  Extent extent_;
};

absl::StatusOr<PackageArchive> PackageArchive::Open(const std::filesystem::path& path) {
  PackageArchive archive;
  CONVOY_ASSIGN_OR_RETURN(archive.file_, MakePosixFileSystem()->OpenForReading(path));
  try {
    caffe2::serialize::PyTorchStreamReader zip(path.string());
    if (!zip.hasRecord(kChecksumsEntry)) {
      return absl::InvalidArgumentError(
          "it is a file of PyTorch's own, without gradients. Write the model with convoy.export.");
    }
    const auto [text, size] = zip.getRecord(kChecksumsEntry);
    const auto checksums =
        nlohmann::json::parse(std::string_view(static_cast<const char*>(text.get()), size));
    for (const auto& [name, checksum] : checksums.get<std::map<std::string, uint32_t>>()) {
      archive.entries_[name] = {zip.getRecordOffset(name), zip.getRecordSize(name), checksum};
    }
  } catch (const c10::Error&) {
    return absl::InvalidArgumentError(
        "it is cut short or damaged, or is no file of convoy.export. Copy it again, or export the "
        "model again.");
  } catch (const nlohmann::json::exception& error) {
    return PackageIsDamaged(error.what());
  }
  return archive;
}

absl::StatusOr<PackageArchive::Entry> PackageArchive::Find(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.size > file_->size()) {
    return PackageIsDamaged(absl::StrCat(name, " is missing"));
  }
  return Entry(*file_, name, found->second);
}

std::vector<std::string> PackageArchive::NamesUnder(const std::string& folder) const {
  std::vector<std::string> names;
  for (const auto& [name, extent] : entries_) {
    if (name.starts_with(folder)) names.push_back(name);
  }
  return names;
}

absl::StatusOr<std::string> PackageArchive::Read(const std::string& name) const {
  CONVOY_ASSIGN_OR_RETURN(const Entry entry, Find(name));
  std::string bytes(entry.size(), '\0');
  CONVOY_RETURN_IF_ERROR(entry.ReadAll({std::as_writable_bytes(std::span(bytes))}));
  return bytes;
}

absl::StatusOr<std::map<std::string, at::Tensor>> PackageArchive::ReadTensors(
    const std::string& name) const {
  CONVOY_ASSIGN_OR_RETURN(const Entry entry, Find(name));
  CONVOY_ASSIGN_OR_RETURN(const SafetensorsHeader header, ReadSafetensorsHeader(entry, name));
  std::vector<std::byte> header_bytes(header.entries.empty() ? entry.size()
                                                             : header.entries.front().offset);
  std::vector<std::span<std::byte>> pieces = {header_bytes};
  std::map<std::string, at::Tensor> tensors;
  for (const SafetensorsEntry& stored : header.entries) {
    at::Tensor& tensor = tensors[stored.name];
    tensor = at::empty(stored.spec.shape, OptionsFor(stored.name, stored.spec));
    pieces.push_back(ViewOf(tensor).bytes());
  }
  CONVOY_RETURN_IF_ERROR(entry.ReadAll(pieces));
  return tensors;
}

}  // namespace convoy
