#include "examples/lm/windows.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace lm {
namespace {

int64_t HeldOutOf(int64_t windows) { return std::clamp<int64_t>(windows / 10, 1, 1024); }

}  // namespace

std::vector<uint8_t> Windows::Gather(std::span<const int64_t> indices) const {
  std::vector<uint8_t> bytes(indices.size() * window_bytes());
  for (size_t i = 0; i < indices.size(); ++i) {
    text_.Read(locate_(indices[i]) * context_,
               std::span(bytes).subspan(i * window_bytes(), window_bytes()));
  }
  return bytes;
}

absl::StatusOr<Split> SplitText(const Text& text, int64_t context, int64_t batch) {
  int64_t needed = batch;
  while (needed - HeldOutOf(needed) < batch) ++needed;
  const int64_t windows = (text.size() - 1) / context;
  if (windows < needed) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The text is too short: there are %d bytes in %s, and a batch of %d windows of %d, with a "
        "held-out part, takes %d. Give more text, or a smaller --batch or --context.",
        text.size(), text.name(), batch, context, (needed * context) + 1));
  }
  // Divide the windows into equal stretches, and hold out the last window of each. Any windows
  // after the last stretch are used for training.
  const int64_t held_out = HeldOutOf(windows);
  const int64_t stretch = windows / held_out;
  const auto locate_training = [=](int64_t i) { return i + std::min(i / (stretch - 1), held_out); };
  const auto locate_held_out = [=](int64_t i) { return ((i + 1) * stretch) - 1; };
  return Split{.training = {text, context, windows - held_out, locate_training},
               .held_out = {text, context, held_out, locate_held_out}};
}

}  // namespace lm
