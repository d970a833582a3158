// Reads tensors from checkpoints and weight files. It needs no job or session.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"
#include "convoy/remote/objects.h"

namespace convoy {

// The named tensors of a convoy checkpoint, of safetensors files or of a TensorFlow checkpoint. Get
// one from OpenTensorSource. A tensor that is stored in pieces appears whole. Not thread-safe.
class TensorSource {
 public:
  // A description of what the source holds.
  struct Contents {
    // The name of the file format, such as "safetensors".
    std::string format;
    // The checkpoint or file that was opened. For a run directory, it is the chosen checkpoint.
    std::filesystem::path path;
    // If `path` is an index of safetensors files, these are the files that it lists.
    std::vector<std::filesystem::path> shards;
    // The global step at which the tensors were saved, if the source records it.
    std::optional<int64_t> step;
    // The type and shape of each tensor, by name.
    std::map<std::string, TensorSpec> tensors;
    // The names of tensors that cannot be read because their type has no DType, such as strings.
    std::vector<std::string> skipped;
    // Whether the format has checksums. Without them, a corrupted tensor goes unnoticed.
    bool checksummed = true;
  };

  virtual ~TensorSource() = default;

  virtual const Contents& contents() const = 0;

  // Reads the tensor `name` into `out`, which must have exactly its size. Returns NotFound if there
  // is no such tensor, and DataLoss, naming the file, if the bytes do not match their checksum.
  virtual absl::Status Read(const std::string& name, std::span<std::byte> out) = 0;

  // Reads all the data, in bounded memory, and checks it against the format's checksums, if any.
  virtual absl::Status Verify() = 0;
};

// Opens a run directory, a single checkpoint, a safetensors file, a Hugging Face folder or its
// index of shards, or a TensorFlow checkpoint's prefix or directory. It changes nothing on disk.
// Returns DataLoss if the data is damaged, and InvalidArgument if `location` is none of these.
//
// `location` may also be an s3:// or https:// URL of these, such as a run's mirror. A TensorFlow
// checkpoint is then named by its .index file. The tensors are read straight from the server, as
// `remote` says, and Contents::path is the URL without its secrets.
//
// In a run directory it opens the checkpoint of `step`, or else the newest undamaged one. Finding
// that one takes reading all of it. The error of each newer checkpoint is added to `passed_over`.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenTensorSource(
    const std::filesystem::path& location, std::optional<int64_t> step = std::nullopt,
    std::vector<absl::Status>* passed_over = nullptr, const RemoteOptions& remote = {});

}  // namespace convoy
