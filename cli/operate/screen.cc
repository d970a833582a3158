#include "cli/operate/screen.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/internal/environment.h"
#include "core/internal/printable.h"

namespace convoy {

// The last row is the cursor's, and a line that fills the last column wraps on some terminals.
std::optional<Screen::Size> Screen::Room() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || FromEnvironment("TERM") == "dumb") {
    return std::nullopt;
  }
  if (size.ws_col < 2 || size.ws_row < 2) return Size{.columns = 79, .rows = 23};
  return Size{.columns = size.ws_col - 1, .rows = size.ws_row - 1};
}

bool Screen::Show(const std::string& frame, bool is_last) {
  const std::optional<Size> room = Room();
  const std::string printable = absl::StrReplaceAll(PrintableLines(frame), {{"\t", " "}});
  std::vector<std::string> lines = absl::StrSplit(absl::StripSuffix(printable, "\n"), '\n');
  if (room && !is_last) {
    lines.resize(std::min<size_t>(lines.size(), room->rows));
    for (std::string& line : lines) CutBetweenCharacters(line, room->columns);
  }
  std::string text;
  // These codes move the cursor up to the first line of the frame before, and erase from there on.
  if (lines_shown_ > 0) text = room ? absl::StrCat("\r\x1b[", lines_shown_, "A\x1b[J") : "\n";
  absl::StrAppend(&text, absl::StrJoin(lines, "\n"), "\n");
  lines_shown_ = lines.size();
  // std::cout would escape the codes.
  return std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
}

}  // namespace convoy
