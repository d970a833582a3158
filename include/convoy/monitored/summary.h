// What hooks log: scalars, histograms, images and text.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"

namespace convoy {

struct Histogram {
  // Of the finite elements of a tensor of F16, BF16, F32, F64, U8, I32 or I64, in buckets of equal
  // width from the least to the greatest. At most 10,000 buckets.
  static absl::StatusOr<Histogram> Of(const ConstTensorView& tensor, int buckets = 30);

  double min = 0;
  double max = 0;
  double count = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::vector<double> right_edges;
  std::vector<double> counts;
};

struct Image {
  // `pixels` is [height, width] or [height, width, channels] with 1 (grey), 3 (RGB) or 4 (RGBA)
  // channels: U8, or floats from 0 to 1. At most 256 MiB of pixels.
  static absl::StatusOr<Image> Of(const ConstTensorView& pixels);

  int height = 0;
  int width = 0;
  int channels = 0;
  std::string png;
};

struct Summary {
  // TensorBoard shows text as Markdown. It may gain alternatives: pass over those you do not know.
  using Value = std::variant<double, Histogram, Image, std::string>;

  std::string name;
  Value value;
};
using Summaries = std::vector<Summary>;

}  // namespace convoy
