// Reads Fashion-MNIST, or MNIST, from its IDX files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace mnist {

inline constexpr int64_t kSide = 28;
inline constexpr int64_t kClasses = 10;

struct LabelledImages {
  std::vector<uint8_t> pixels;  // kSide x kSide for each image.
  std::vector<uint8_t> labels;
};

// Returns $CONVOY_MNIST_DATA, or else the folder of Debian's dataset-fashion-mnist package.
std::filesystem::path DefaultDataFolder();

bool HasIdxFiles(const std::filesystem::path& folder);

// `split` is "train" or "t10k". The files may be plain or gzipped, and hold up to 2,000,000 images.
absl::StatusOr<LabelledImages> ReadSplit(const std::filesystem::path& folder,
                                         const std::string& split);

}  // namespace mnist
