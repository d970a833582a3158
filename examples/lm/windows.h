#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "examples/lm/text.h"

namespace lm {

// A part of a text, cut into samples of `context` bytes and the byte that follows them. So each
// byte is predicted in one window only.
class Windows {
 public:
  // From an index below `size` to the window's number in the whole text.
  using Locator = std::function<int64_t(int64_t index)>;

  Windows(Text text, int64_t context, int64_t size, Locator locate)
      : text_(std::move(text)), context_(context), size_(size), locate_(std::move(locate)) {}

  int64_t size() const { return size_; }
  int64_t window_bytes() const { return context_ + 1; }

  // The windows, one after the other.
  std::vector<uint8_t> Gather(std::span<const int64_t> indices) const;

 private:
  Text text_;
  int64_t context_;
  int64_t size_;
  Locator locate_;
};

struct Split {
  Windows training;
  // A tenth, but at least one window and at most 1024. They are spread evenly, since the end of a
  // text is often unlike the rest: an index, a licence, or a folder's last file.
  Windows held_out;
};

// Fails unless there are `batch` windows to train on.
absl::StatusOr<Split> SplitText(const Text& text, int64_t context, int64_t batch);

}  // namespace lm
