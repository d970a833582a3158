// Reads the entries of the zip archive that `convoy.export` writes, and checks their checksums.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/torch/tensors.h"
#include "core/internal/file_system.h"

namespace convoy {

// Entries are named without the archive's top folder. Errors leave out the file's path, which the
// caller adds.
class PackageArchive {
 public:
  static absl::StatusOr<PackageArchive> Open(const std::filesystem::path& path);

  bool Has(const std::string& name) const { return entries_.contains(name); }
  std::vector<std::string> NamesUnder(const std::string& folder) const;

  absl::StatusOr<std::string> Read(const std::string& name) const;
  // Reads an entry that is a safetensors file into new tensors on the CPU.
  absl::StatusOr<std::map<std::string, at::Tensor>> ReadTensors(const std::string& name) const;

 private:
  class Entry;
  struct Extent {
    uint64_t offset = 0;
    uint64_t size = 0;
    uint32_t checksum = 0;
  };

  absl::StatusOr<Entry> Find(const std::string& name) const;

  std::unique_ptr<ReadableFile> file_;
  std::map<std::string, Extent> entries_;
};

// The error for an archive whose contents are not what `convoy.export` has written.
absl::Status PackageIsDamaged(absl::string_view detail);

}  // namespace convoy
