// One kind of data of convoy-train: a safetensors file with a tensor for each of the model's
// inputs, and a row of each tensor for each sample.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"
#include "convoy/input/fingerprint.h"
#include "train/mapped_file.h"
#include "train/rows.h"

namespace convoy::train {

// Reads rows from a mapped file. It involves no other rank, and is thread-safe.
class SampleFile {
 public:
  // Opens the file, and checks its names, dtypes and shapes against `inputs`, of which there is at
  // least one. Where the model takes I64, the file may have any narrower integers.
  static absl::StatusOr<SampleFile> Open(const std::filesystem::path& path,
                                         const std::vector<ModelInput>& inputs);

  const std::filesystem::path& path() const { return file_->path(); }
  // The number of samples, which is at least 1.
  int64_t rows() const { return rows_; }
  // The names of the file's tensors that are no input of the model.
  const std::vector<std::string>& unused() const { return unused_; }

  // Covers the inputs' tensors: all of a small one, and evenly spaced parts of a large one.
  Fingerprint fingerprint() const;

  // Checks the values of one row against the inputs' limits.
  absl::Status CheckValues(int64_t row) const;

  // Copies `rows` into `batch`, which has a tensor of that many rows for each input, in order.
  absl::Status Gather(std::span<const int64_t> rows, std::span<const TensorView> batch) const;

 private:
  struct Column {
    std::span<const std::byte> Row(int64_t row) const {
      return bytes.subspan(row * row_bytes, row_bytes);
    }

    ModelInput input;
    DType stored = DType::kF32;
    size_t row_bytes = 0;
    std::span<const std::byte> bytes;
  };

  SampleFile() = default;

  std::unique_ptr<MappedFile> file_;
  std::vector<Column> columns_;
  std::vector<std::string> unused_;
  int64_t rows_ = 0;
};

}  // namespace convoy::train
