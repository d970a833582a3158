// Cuts a text into windows, which are convoy-lm's samples, and splits them into a training set and
// a held-out set.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/lm/text.h"

namespace lm {

// A set of windows of a text. Each has `context` bytes and the byte that follows them, so every
// byte is predicted in only one window.
class Windows {
 public:
  // Maps an index below `size` to the window's number in the whole text.
  using Locator = std::function<int64_t(int64_t index)>;

  Windows(Text text, int64_t context, int64_t size, Locator locate)
      : text_(std::move(text)), context_(context), size_(size), locate_(std::move(locate)) {}

  int64_t size() const { return size_; }
  int64_t window_bytes() const { return context_ + 1; }

  // Returns the bytes of these windows, concatenated.
  std::vector<uint8_t> Gather(std::span<const int64_t> indices) const;

 private:
  Text text_;
  int64_t context_;
  int64_t size_;
  Locator locate_;
};

struct Split {
  Windows training;
  // A tenth of the windows, but at least one and at most 1024. They are spread evenly, since the
  // end of a text is often unlike the rest: an index, a licence, or a folder's last file.
  Windows held_out;
};

// Fails unless there are at least `batch` windows to train on.
absl::StatusOr<Split> SplitText(const Text& text, int64_t context, int64_t batch);

}  // namespace lm
