#include "examples/lm/printable.h"

#include <array>
#include <bit>
#include <cstdint>

#include "absl/strings/str_format.h"

namespace lm {
namespace {

// Returns the length in bytes of the first character of `text`, or 0 if it is not printable.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return (lead >= ' ' && lead <= '~') || lead == '\n' || lead == '\t' ? 1 : 0;

  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    code = (code << 6) | (next & 0x3FU);
  }
  // The smallest printable code point for each length. Smaller ones are C1 control characters or
  // overlong encodings.
  constexpr std::array<uint32_t, 3> kLeast = {0xA0, 0x800, 0x1'0000};
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= kLeast[length - 2] && code <= 0x10'FFFF && !is_surrogate ? length : 0;
}

}  // namespace

std::string Printable(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    if (const size_t length = CharacterLength(bytes); length > 0) {
      text += bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      absl::StrAppendFormat(&text, "\\x%02x", static_cast<uint8_t>(bytes.front()));
      bytes.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace lm
