// Shows one frame of text after another on standard output.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace convoy {

// On a terminal, each frame replaces the one before. Elsewhere the frames follow each other, with
// an empty line between them. It changes no mode of the terminal, so a kill leaves nothing to put
// back. Not thread-safe.
class Screen {
 public:
  struct Size {
    int columns = 0;
    int rows = 0;
  };
  // Returns the room that a frame has, or nothing if standard output is no terminal.
  static std::optional<Size> Room();

  // Returns whether the output has been written. The frame's control characters appear as escapes.
  // A frame that will be replaced is cut to the room that it has, and the last one is shown whole.
  bool Show(const std::string& frame, bool is_last);

 private:
  size_t lines_shown_ = 0;
};

}  // namespace convoy
