// Fashion-MNIST as TFRecord files. Each record is an Example with the features "image", one string
// of 784 bytes, and "label", one integer.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "convoy/core/logger.h"
#include "convoy/input/records.h"
#include "examples/mnist/idx.h"

namespace mnist {

struct RecordPaths {
  std::vector<std::string> train;
  std::vector<std::string> test;
};

// The files whose names have ".tfrec" or "-of-" in them, and "train", or "t10k" or "test".
RecordPaths FindRecords(const std::filesystem::path& folder);

// Throws its errors.
LabelledImages Decode(std::span<const convoy::Record> records);

absl::Status WriteRecords(const std::filesystem::path& idx_folder,
                          const std::filesystem::path& folder, convoy::Compression compression,
                          convoy::Logger& log);

}  // namespace mnist
