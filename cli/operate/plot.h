// Draws a metric's curve with ASCII characters.
#pragma once

#include <span>
#include <string>

#include "cli/operate/metric_curve.h"

namespace convoy {

// Returns the lines of a plot of `points`, which must not be empty. Its area is `width` characters
// by `height`, and both must be 2 or more. Each column covers the range of its steps' values, so no
// spike is averaged away. A value that is not finite shows as a ! in the top row.
std::string Plot(std::span<const CurvePoint> points, int width, int height);

}  // namespace convoy
