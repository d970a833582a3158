// Lays out text in columns, and words the sizes that go into them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "core/internal/printable.h"

namespace convoy {

using TableRow = std::vector<std::string>;

// Returns a line for each row. A cell stays on its line, whatever characters it has. The first row
// has the headings, and a column that is empty below its heading is left out.
inline std::string FormatTable(std::vector<TableRow> rows) {
  std::vector<size_t> widths(rows.front().size());
  for (size_t column = 0; column < widths.size(); ++column) {
    for (size_t row = 1; row < rows.size(); ++row) {
      rows[row][column] = Printable(rows[row][column]);
      widths[column] = std::max(widths[column], rows[row][column].size());
    }
    if (widths[column] > 0) widths[column] = std::max(widths[column], rows[0][column].size());
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] > 0) absl::StrAppendFormat(&text, "%-*s  ", widths[column], row[column]);
    }
    absl::StripTrailingAsciiWhitespace(&text);
    text += '\n';
  }
  return text;
}

// Returns a size such as "512 B" or "1.5 GiB".
inline std::string FormatBytes(double bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 ? 0 : 1, bytes, kUnits.at(unit));
}

}  // namespace convoy
