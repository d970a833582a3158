// Decodes JPEG with libjpeg-turbo and PNG with libpng. Any number of threads may do so at once.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "examples/images/image.h"

namespace images {

// A larger image is refused before memory is allocated for it.
inline constexpr int64_t kMostPixels = int64_t{1} << 27;

// Given an image's size, returns the part of it that is wanted.
using ChooseBox = std::function<Box(int width, int height)>;

// Returns the chosen part of a JPEG or PNG file. Of a JPEG, little more than that part is decoded.
// The format is told from the content, since data sets hold PNG files that are named .jpg. Gray,
// palette and CMYK images become RGB, and transparency is dropped.
absl::StatusOr<Image> Decode(absl::string_view file, const ChooseBox& choose);

}  // namespace images
