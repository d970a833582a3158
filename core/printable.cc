#include "core/internal/printable.h"

#include <cstdint>
#include <cwchar>
#include <locale>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"

namespace convoy {
namespace {

struct Utf8Character {
  char32_t code = 0;
  size_t bytes = 0;  // The encoded length, or 0 if the text does not begin with valid UTF-8.
};

Utf8Character FirstCharacter(absl::string_view text) {
  // Unlike mbrtoc32, this facet reads UTF-8 whatever the locale is.
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* read = begin;
  char32_t code = 0;
  char32_t* written = &code;
  std::mbstate_t state{};
  std::use_facet<Decoder>(std::locale::classic())
      .in(state, begin, begin + text.size(), read, &code, &code + 1, written);
  // The decoder in GCC 12's library accepts surrogates, which are not valid UTF-8.
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (written == &code || is_surrogate) return {};
  return {code, static_cast<size_t>(read - begin)};
}

bool IsHigherControl(char32_t code) {
  return (code >= 0x7F && code <= 0x9F) ||      // DEL and C1.
         (code >= 0x2028 && code <= 0x202E) ||  // Separators, embeddings and overrides.
         (code >= 0x2066 && code <= 0x2069);    // Isolates.
}

std::string EscapeControls(absl::string_view text, absl::string_view kept) {
  std::string shown;
  shown.reserve(text.size());
  for (size_t bytes = 0; !text.empty(); text.remove_prefix(bytes)) {
    bytes = 1;
    if (absl::ascii_isprint(text.front()) || absl::StrContains(kept, text.front())) {
      shown += text.front();
      continue;
    }
    const Utf8Character character = FirstCharacter(text);
    if (character.bytes == 0 || character.code < U' ') {
      absl::StrAppendFormat(&shown, "\\x%02x", static_cast<uint8_t>(text.front()));
      continue;
    }
    bytes = character.bytes;
    if (IsHigherControl(character.code)) {
      absl::StrAppendFormat(&shown, "\\u%04x", uint32_t{character.code});
    } else {
      shown.append(text.data(), bytes);
    }
  }
  return shown;
}

}  // namespace

std::string Printable(absl::string_view text) { return EscapeControls(text, ""); }

std::string PrintableLines(absl::string_view text) { return EscapeControls(text, "\n\t"); }

void CutBetweenCharacters(std::string& text, size_t bytes) {
  if (text.size() <= bytes) return;
  while (bytes > 0 && (text[bytes] & 0xC0) == 0x80) --bytes;
  text.resize(bytes);
}

}  // namespace convoy
