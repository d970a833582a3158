#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "convoy/input/files.h"
#include "convoy/input/fingerprint.h"
#include "core/internal/activity.h"
#include "core/internal/crc32c.h"
#include "core/internal/descriptor.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr uint64_t kFingerprintedBytes = 64 << 20;
constexpr uint64_t kLeastBytesOfAFile = 8 << 10;
constexpr uint64_t kLargestBlock = 256 << 10;

absl::Status AddBlock(const Descriptor& file, const std::string& path, uint64_t offset,
                      std::span<std::byte> block, Fingerprint& fingerprint) {
  while (!block.empty()) {
    const ssize_t count = pread(file.get(), block.data(), block.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (const int error = errno; count < 0) {
      return absl::ErrnoToStatus(error, "Cannot read " + path);
    }
    if (count == 0) break;
    fingerprint.Add(block.first(count));
    block = block.subspan(count);
    offset += count;
  }
  ActivityScope::Progress();
  return absl::OkStatus();
}

// Adds about `allowance` bytes of the file to the fingerprint, in evenly spaced blocks.
absl::Status AddSpreadBlocks(const ListedFile& listed, uint64_t allowance,
                             Fingerprint& fingerprint) {
  const Descriptor file(open(listed.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !file) {
    return absl::ErrnoToStatus(error, "Cannot open " + listed.path);
  }
  const uint64_t blocks = 2 + (allowance / kLargestBlock);
  std::vector<std::byte> block(std::min(listed.size, (allowance / blocks) + 1));
  for (uint64_t i = 0; i < blocks; ++i) {
    const uint64_t offset = (listed.size - block.size()) * i / (blocks - 1);
    CONVOY_RETURN_IF_ERROR(AddBlock(file, listed.path, offset, block, fingerprint));
  }
  return absl::OkStatus();
}

}  // namespace

// Checkpoints hold the results of these two functions, so they must never change.
uint64_t FingerprintOfNames(uint64_t settings, const std::vector<ListedFile>& files) {
  uint64_t sum = settings;
  for (const ListedFile& file : files) {
    const std::string name = std::filesystem::path(file.path).filename();
    sum = HashOfNumbers(sum, Crc32c(std::as_bytes(std::span(name))), file.size);
  }
  return sum;
}

absl::StatusOr<uint64_t> FingerprintOfContent(const std::vector<ListedFile>& files) {
  uint64_t total = 0;
  for (const ListedFile& file : files) total += file.size;
  const uint64_t sparseness = 1 + (total / (kFingerprintedBytes + 1));
  Fingerprint fingerprint;
  for (const ListedFile& file : files) {
    const uint64_t allowance = std::max(file.size / sparseness, kLeastBytesOfAFile);
    CONVOY_RETURN_IF_ERROR(AddSpreadBlocks(file, allowance, fingerprint));
  }
  return fingerprint.value();
}

}  // namespace convoy
