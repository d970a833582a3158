// The manifest: the checksummed file that lists a checkpoint's tensors and says where their bytes
// are stored. This header has its form in memory, and the functions that encode and check it.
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

// A range of bytes in one data file. `file` is an index into Manifest::files.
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
  std::vector<Extent> pieces;  // Concatenated, these are the tensor's bytes in row-major order.

  // Returns a name that is unique within a checkpoint: "rank-R/NAME" for a per-rank tensor, and
  // `name` for any other.
  std::string FullName() const;
};

struct StoredFile {
  int rank = 0;
  uint64_t size = 0;
  uint64_t header_size = 0;
  std::vector<uint32_t> checksums;  // One CRC32C for each block of kChecksumBlockBytes.
};

struct RankSetting {
  std::string host;
  int threads = 0;
};

// checkpoint/manifest.proto explains the fields.
struct Manifest {
  int64_t step = 0;
  absl::Time time = absl::UnixEpoch();
  absl::Time run_start = absl::UnixEpoch();
  std::optional<double> metric;
  std::string metric_name;
  std::optional<bool> higher_is_better;
  TrainingTimes training_times{};
  std::string transport;
  std::map<std::string, std::string> settings;
  std::vector<RankSetting> ranks;
  std::vector<StoredFile> files;
  std::vector<StoredTensor> tensors;
};

// Returns "rank-R.safetensors".
std::string DataFileName(int rank);
// Returns whether `name` is the name of a data file or of the manifest.
bool IsCheckpointFileName(absl::string_view name);

// Returns the contents of the manifest file.
absl::StatusOr<std::string> EncodeManifest(const Manifest& manifest);

// Parses the contents of a manifest file. Returns a DataLoss error that names `path` if they are
// damaged, and FailedPrecondition if they are intact but have a newer format version. It does not
// call CheckManifest.
absl::StatusOr<Manifest> DecodeManifest(absl::string_view bytes, absl::string_view path);

// Returns InvalidArgument unless the names are unique, each tensor's shape matches its pieces, and
// the headers and pieces cover each file exactly once.
absl::Status CheckManifest(const Manifest& manifest);

// Reads, decodes and checks the manifest in `directory`. A missing or damaged one gives DataLoss.
absl::StatusOr<Manifest> ReadManifest(FileSystem& files, const std::filesystem::path& directory);

}  // namespace convoy
