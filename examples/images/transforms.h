// The usual augmentation for image classifiers: a random crop, resized to a square, and a flip.
#pragma once

#include <cstdint>
#include <span>

#include "examples/images/image.h"

namespace images {

// How one image is turned into a sample.
struct View {
  Box box;
  bool is_flipped = false;  // From left to right.
};

// Returns a view for training, which depends only on the arguments. Its box has from 8% to all of
// the image's area, and an aspect ratio from 3:4 to 4:3. Half of the views are flipped.
View RandomView(int width, int height, uint64_t seed);

// Returns the view for testing: the square in the center, with 7/8 of the shorter side.
View CenterView(int width, int height);

// Scales `image` to `side` by `side` pixels, and writes them to `square` in the layout of an Image.
// It interpolates linearly, and averages over all pixels that it covers where it shrinks.
void Resize(const Image& image, int side, bool flip, std::span<uint8_t> square);

}  // namespace images
