// Reading stored tensors, with no job or session.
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

namespace convoy {

// Named tensors in a convoy checkpoint, a safetensors file or a TensorFlow checkpoint. A tensor
// that is stored in pieces appears whole. Not thread-safe.
class TensorSource {
 public:
  struct Contents {
    std::string format;          // In words, such as "safetensors".
    std::filesystem::path path;  // What was opened, after any choice among checkpoints.
    std::optional<int64_t> step;
    std::map<std::string, TensorSpec> tensors;
    std::vector<std::string> skipped;  // Tensors of a type that has no DType, such as strings.
    bool checksummed = true;           // If not, a changed byte of a tensor goes unnoticed.
  };

  virtual ~TensorSource() = default;

  virtual const Contents& contents() const = 0;

  // Fills `out`, which has exactly the tensor's size. DataLoss, naming the file, if the bytes do
  // not match their checksum; NotFound if there is no such tensor.
  virtual absl::Status Read(const std::string& name, std::span<std::byte> out) = 0;

  // Reads every byte against its checksum, where the format has one, in bounded memory.
  virtual absl::Status Verify() = 0;
};

// `path` is a run directory (its newest good checkpoint, or that of `step`), one checkpoint, a
// safetensors file, or a TensorFlow checkpoint's prefix or directory. Changes nothing on disk.
// To find a run's newest good checkpoint it reads all of it, and adds what is wrong with each newer
// one to `passed_over`. DataLoss means damage; a path of no known kind is InvalidArgument.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenTensorSource(
    const std::filesystem::path& path, std::optional<int64_t> step = std::nullopt,
    std::vector<absl::Status>* passed_over = nullptr);

}  // namespace convoy
