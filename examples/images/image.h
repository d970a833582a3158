// An image in memory, and a rectangle within one.
#pragma once

#include <cstdint>
#include <vector>

namespace images {

inline constexpr int kChannels = 3;

struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;  // Row by row, with the red, green and blue of each pixel together.
};

struct Box {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
};

}  // namespace images
