#include "cli/operate/plot.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace convoy {
namespace {

// The least and the greatest of the finite numbers that it has been given.
struct ValueRange {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void Add(double value) {
    if (!std::isfinite(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  bool empty() const { return low > high; }

  // Returns in which of `cells` the value lies. The halves keep the differences finite.
  int CellOf(double value, int cells) const {
    const double span = (high / 2) - (low / 2);
    return span > 0 ? static_cast<int>(std::lround(((value / 2) - (low / 2)) / span * (cells - 1)))
                    : 0;
  }
};

}  // namespace

std::string Plot(std::span<const CurvePoint> points, int width, int height) {
  ValueRange steps;
  ValueRange values;
  for (const CurvePoint& point : points) {
    steps.Add(static_cast<double>(point.step));
    values.Add(point.value);
  }
  std::vector<std::string> rows(height, std::string(width, ' '));  // The lowest comes first.
  std::vector<ValueRange> columns(width);
  for (const CurvePoint& point : points) {
    const int column = steps.CellOf(static_cast<double>(point.step), width);
    columns[column].Add(point.value);
    if (!std::isfinite(point.value)) rows.back()[column] = '!';
  }
  for (int column = 0; column < width; ++column) {
    if (columns[column].empty()) continue;
    const int top = values.CellOf(columns[column].high, height);
    for (int row = values.CellOf(columns[column].low, height); row <= top; ++row) {
      if (rows[row][column] == ' ') rows[row][column] = '*';
    }
  }

  std::string text;
  for (int row = height - 1; row >= 0; --row) {
    std::string label;
    if (row == 0 && !values.empty()) label = absl::StrFormat("%.4g", values.low);
    if (row == height - 1 && values.high > values.low) label = absl::StrFormat("%.4g", values.high);
    absl::StrAppendFormat(&text, "%10s |%s\n", label,
                          absl::StripTrailingAsciiWhitespace(rows[row]));
  }
  const std::string first = absl::StrFormat("%.0f", steps.low);
  const std::string last = steps.high > steps.low ? absl::StrFormat(" %.0f", steps.high) : "";
  const int dashes = width - static_cast<int>(first.size() + last.size()) - 1;
  absl::StrAppendFormat(&text, "%10s  %s %s%s\n", "step", first,
                        std::string(std::max(0, dashes), '-'), last);
  return text;
}

}  // namespace convoy
