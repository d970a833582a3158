// A file that lives in memory and has no path, so that it is gone when its last holder is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "core/internal/descriptor.h"

namespace convoy {

// Owns a descriptor of a memfd. Its pages count against the memory of whoever first writes them,
// and not against the size of /dev/shm. Thread-safe.
class MemoryFile {
 public:
  // Creates an empty file with a name that nobody can guess.
  static absl::StatusOr<MemoryFile> Create();
  // Opens the file that the process `pid` of this host holds as `descriptor`. Returns nothing
  // unless it has that `name`, and the system lets this process look into the other.
  static std::optional<MemoryFile> OpenFrom(int pid, int descriptor, const std::string& name);

  int descriptor() const { return descriptor_.get(); }
  const std::string& name() const { return name_; }
  // Returns how much memory the pages that have been written take.
  uint64_t ResidentBytes() const;

  // Resize and WriteAt return ResourceExhausted if the system or `ulimit -f` refuses them.
  absl::Status Resize(uint64_t size) const;
  absl::Status WriteAt(uint64_t offset, std::span<const std::byte> bytes) const;
  // Returns DataLoss if the file ends before `out` is full.
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const;

 private:
  MemoryFile(Descriptor descriptor, std::string name)
      : descriptor_(std::move(descriptor)), name_(std::move(name)) {}

  Descriptor descriptor_;
  std::string name_;
};

}  // namespace convoy
