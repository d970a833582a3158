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

// Finds the files whose names contain ".tfrec" or "-of-". Those with "train" in the name are for
// training, and those with "t10k" or "test" for testing.
RecordPaths FindRecords(const std::filesystem::path& folder);

// Parses the records into images and labels. Throws if a record is malformed.
LabelledImages Decode(std::span<const convoy::Record> records);

absl::Status WriteRecords(const std::filesystem::path& idx_folder,
                          const std::filesystem::path& folder, convoy::Compression compression,
                          convoy::Logger& log);

}  // namespace mnist
