#include "examples/images/transforms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace images {
namespace {

constexpr double kLeastArea = 0.08;
constexpr double kMostAspect = 4.0 / 3.0;

int Rounded(double value) { return static_cast<int>(std::lround(value)); }

Box Centered(int width, int height, int box_width, int box_height) {
  return {(width - box_width) / 2, (height - box_height) / 2, box_width, box_height};
}

// How one pixel of a resized row or column is mixed from consecutive pixels of the original.
struct Mixture {
  int first = 0;
  std::span<const float> weights;
};

// The mixtures that resize `from` pixels to `to` pixels with a triangle filter.
class Filter {
 public:
  Filter(int from, int to) {
    const double scale = static_cast<double>(from) / to;
    const double radius = std::max(scale, 1.0);
    const auto stride = static_cast<size_t>(2 * radius) + 2;
    weights_.resize(stride * to);
    mixtures_.reserve(to);
    for (int i = 0; i < to; ++i) {
      const double center = (i + 0.5) * scale;
      const int first = std::max(Rounded(center - radius), 0);
      const int end = std::min(Rounded(center + radius), from);
      const std::span<float> weights(&weights_[stride * i], end - first);
      for (int k = first; k < end; ++k) {
        weights[k - first] = static_cast<float>(1 - (std::abs(k + 0.5 - center) / radius));
      }
      const float sum = std::accumulate(weights.begin(), weights.end(), 0.0F);
      for (float& weight : weights) weight /= sum;
      mixtures_.push_back({first, weights});
    }
  }
  Filter(const Filter&) = delete;
  Filter& operator=(const Filter&) = delete;

  const Mixture& operator[](int index) const { return mixtures_[index]; }

 private:
  std::vector<float> weights_;
  std::vector<Mixture> mixtures_;
};

}  // namespace

View RandomView(int width, int height, uint64_t seed) {
  // The standard fixes this generator's numbers, but not what its distributions make of them.
  std::mt19937_64 random(seed);
  const auto uniform = [&](double least, double most) {
    return least + ((most - least) * static_cast<double>(random() >> 11) * 0x1p-53);
  };
  const bool is_flipped = uniform(0, 1) < 0.5;
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area = uniform(kLeastArea, 1) * width * height;
    const double aspect = std::pow(kMostAspect, uniform(-1, 1));
    Box box{.width = Rounded(std::sqrt(area * aspect)),
            .height = Rounded(std::sqrt(area / aspect))};
    if (box.width < 1 || box.width > width || box.height < 1 || box.height > height) continue;
    box.left = static_cast<int>(random() % (width - box.width + 1));
    box.top = static_cast<int>(random() % (height - box.height + 1));
    return {box, is_flipped};
  }
  // No box has fitted, as happens with a very oblong image. Take the largest that is allowed.
  return {Centered(width, height, std::min(width, Rounded(height * kMostAspect)),
                   std::min(height, Rounded(width * kMostAspect))),
          is_flipped};
}

View CenterView(int width, int height) {
  const int side = Rounded(std::min(width, height) * 7.0 / 8);
  return {Centered(width, height, side, side)};
}

// Each row of the square is first mixed from whole rows of the image, and then resized. Both loops
// are written so that the compiler makes vector code of them.
void Resize(const Image& image, int side, bool flip, std::span<uint8_t> square) {
  const Filter rows(image.height, side);
  const Filter columns(image.width, side);
  const size_t row_size = size_t{kChannels} * image.width;
  constexpr int kLanes = 4;  // A pixel is computed with one more value, which is thrown away.
  std::vector<float> row(row_size + 1);
  uint8_t* to = square.data();
  for (int y = 0; y < side; ++y) {
    std::ranges::fill(row, 0.0F);
    const uint8_t* source = &image.pixels[row_size * rows[y].first];
    for (const float weight : rows[y].weights) {
      for (size_t i = 0; i < row_size; ++i) row[i] += weight * static_cast<float>(source[i]);
      source += row_size;
    }
    for (int x = 0; x < side; ++x) {
      const Mixture& column = columns[flip ? side - 1 - x : x];
      const float* from = &row[size_t{kChannels} * column.first];
      std::array<float, kLanes> pixel = {0.5F, 0.5F, 0.5F, 0.5F};  // This rounds the result.
      for (const float weight : column.weights) {
        for (int c = 0; c < kLanes; ++c) pixel[c] += weight * from[c];
        from += kChannels;
      }
      for (int c = 0; c < kChannels; ++c) *to++ = static_cast<uint8_t>(pixel[c]);
    }
  }
}

}  // namespace images
