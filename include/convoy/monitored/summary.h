// What hooks log: scalars, histograms, images and text.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/core/tensor.h"

namespace convoy {

// The distribution of a tensor's values, for HookContext::Log.
struct Histogram {
  // Counts the finite elements of `tensor` in 1 to 10,000 buckets of equal width, from the least to
  // the greatest. The tensor is in host memory, and of type F16, BF16, F32, F64, U8, I32 or I64.
  static absl::StatusOr<Histogram> Of(const ConstTensorView& tensor, int buckets = 30);

  double min = 0;                   // The least value.
  double max = 0;                   // The greatest value.
  double count = 0;                 // The number of values.
  double sum = 0;                   // The sum of the values.
  double sum_of_squares = 0;        // The sum of the values' squares.
  std::vector<double> right_edges;  // Each bucket's upper bound.
  std::vector<double> counts;       // The number of values in each bucket.
};

// A picture, for HookContext::Log.
struct Image {
  // Encodes up to 256 MiB of pixels, which are U8, or floats from 0 to 1. Their shape is [height,
  // width] or [height, width, channels], with 1 (gray), 3 (RGB) or 4 (RGBA) channels.
  static absl::StatusOr<Image> Of(const ConstTensorView& pixels);

  int height = 0;    // The height in pixels.
  int width = 0;     // The width in pixels.
  int channels = 0;  // The number of channels: 1, 3 or 4.
  std::string png;   // The picture as the bytes of a PNG file.
};

// One named value that was logged for a step.
struct Summary {
  // A number, a histogram, an image, or text, which TensorBoard shows as Markdown. Later releases
  // may add alternatives, so ignore those that you do not know.
  using Value = std::variant<double, Histogram, Image, std::string>;

  std::string name;
  Value value;
};
// The values that were logged together for one step.
using Summaries = std::vector<Summary>;

}  // namespace convoy
