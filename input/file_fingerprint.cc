#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <span>

#include "convoy/input/files.h"
#include "convoy/input/fingerprint.h"
#include "core/internal/crc32c.h"
#include "core/internal/macros.h"
#include "remote/internal/in_parallel.h"

namespace convoy {
namespace {

constexpr uint64_t kFingerprintedBytes = 64 << 20;
constexpr uint64_t kLeastBytesOfAFile = 8 << 10;
constexpr uint64_t kLargestBlock = 256 << 10;
constexpr size_t kSampledAtOnce = 16;

using Block = std::vector<std::byte>;

// Passes about `allowance` bytes of the file to `take`, in evenly spaced blocks.
absl::Status ReadSpreadBlocks(const ListedFile& listed, uint64_t allowance,
                              const std::function<void(std::span<const std::byte>)>& take) {
  CONVOY_ASSIGN_OR_RETURN(const auto file, ObjectReader::Open(listed.object()));
  const uint64_t blocks = 2 + (allowance / kLargestBlock);
  Block block(std::min(listed.size, (allowance / blocks) + 1));
  for (uint64_t i = 0; i < blocks; ++i) {
    const uint64_t offset = (listed.size - block.size()) * i / (blocks - 1);
    CONVOY_ASSIGN_OR_RETURN(const size_t count, file->ReadAt(offset, block));
    if (count > 0) take(std::span(block).first(count));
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
  const auto allowance = [&](size_t i) {
    return std::max(files[i].size / sparseness, kLeastBytesOfAFile);
  };
  // Files on a server are sampled ahead and several at a time, since each read is mostly a wait.
  std::map<size_t, std::vector<Block>> fetched;
  std::vector<size_t> remote;
  for (size_t i = 0; i < files.size(); ++i) {
    if (!files[i].url.empty()) remote.push_back(fetched.try_emplace(i).first->first);
  }
  const auto fetch = [&](ObjectClient& /*unused*/, size_t turn) {
    const size_t i = remote[turn];
    return ReadSpreadBlocks(files[i], allowance(i), [&](std::span<const std::byte> block) {
      fetched.at(i).emplace_back(block.begin(), block.end());
    });
  };
  CONVOY_RETURN_IF_ERROR(InParallel(remote.size(), kSampledAtOnce, {}, fetch));

  Fingerprint fingerprint;
  const auto add = [&](std::span<const std::byte> block) { fingerprint.Add(block); };
  for (size_t i = 0; i < files.size(); ++i) {
    if (fetched.contains(i)) {
      std::ranges::for_each(fetched.at(i), add);
    } else {
      CONVOY_RETURN_IF_ERROR(ReadSpreadBlocks(files[i], allowance(i), add));
    }
  }
  return fingerprint.value();
}

}  // namespace convoy
