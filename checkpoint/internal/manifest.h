// What a checkpoint holds and where, and the checksummed file that says so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "checkpoint/internal/training_times.h"
#include "convoy/core/tensor.h"
#include "core/internal/file_system.h"

namespace convoy {

inline constexpr uint32_t kCheckpointFormatVersion = 1;
inline constexpr const char* kManifestName = "manifest.pb";
inline constexpr uint64_t kChecksumBlockBytes = 64 << 10;

enum class TensorKind : uint8_t { kReplicated, kSharded, kPerRank };

// Bytes of one of a manifest's files.
struct Extent {
  uint32_t file = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct StoredTensor {
  std::string name;
  TensorKind kind = TensorKind::kReplicated;
  int rank = 0;  // The owner of a per-rank tensor.
  TensorSpec spec;
  std::vector<Extent> pieces;  // In row-major order.

  // Unique within a checkpoint: "rank-R/NAME" for a per-rank tensor, else the name.
  std::string FullName() const;
};

struct StoredFile {
  int rank = 0;
  uint64_t size = 0;
  uint64_t header_size = 0;
  std::vector<uint32_t> checksums;  // One for each block of kChecksumBlockBytes.
};

struct RankSetting {
  std::string host;
  int threads = 0;
};

struct Manifest {
  int64_t step = 0;
  absl::Time time = absl::UnixEpoch();
  absl::Time run_start = absl::UnixEpoch();
  std::optional<double> metric;
  std::string metric_name;
  TrainingTimes training_times{};
  std::string transport;
  std::map<std::string, std::string> settings;
  std::vector<RankSetting> ranks;
  std::vector<StoredFile> files;
  std::vector<StoredTensor> tensors;
};

// "rank-R.safetensors", and whether a name has that form or is the manifest's.
std::string DataFileName(int rank);
bool IsCheckpointFileName(absl::string_view name);

// The bytes of the manifest's file.
absl::StatusOr<std::string> EncodeManifest(const Manifest& manifest);

// DataLoss, naming `path`, for damage; FailedPrecondition for an intact manifest of a newer
// version. Makes none of CheckManifest's checks.
absl::StatusOr<Manifest> DecodeManifest(absl::string_view bytes, absl::string_view path);

// InvalidArgument unless names are unique, shapes match their pieces, and the headers and pieces
// cover each file exactly once.
absl::Status CheckManifest(const Manifest& manifest);

// Reads, decodes and checks the manifest in `directory`. DataLoss also if it is missing.
absl::StatusOr<Manifest> ReadManifest(FileSystem& files, const std::filesystem::path& directory);

}  // namespace convoy
