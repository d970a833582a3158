#include "remote/xml.h"

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace convoy {
namespace {

// Returns the character that "&name;" stands for, in UTF-8.
std::optional<std::string> Dereference(absl::string_view name) {
  for (const auto& [entity, text] :
       {std::pair("amp", "&"), std::pair("apos", "'"), std::pair("gt", ">"), std::pair("lt", "<"),
        std::pair("quot", "\"")}) {
    if (name == entity) return text;
  }
  uint32_t code = 0;
  const bool is_number = absl::ConsumePrefix(&name, "#x")
                             ? absl::SimpleHexAtoi(name, &code)
                             : absl::ConsumePrefix(&name, "#") && absl::SimpleAtoi(name, &code);
  if (!is_number || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return std::nullopt;
  return std::filesystem::path(std::u32string(1, static_cast<char32_t>(code))).string();
}

}  // namespace

std::vector<absl::string_view> XmlElements(absl::string_view xml, absl::string_view name) {
  const std::string opening = absl::StrCat("<", name, ">");
  const std::string closing = absl::StrCat("</", name, ">");
  std::vector<absl::string_view> elements;
  for (size_t begin = xml.find(opening); begin != xml.npos; begin = xml.find(opening)) {
    xml.remove_prefix(begin + opening.size());
    const size_t end = xml.find(closing);
    if (end == xml.npos) break;
    elements.push_back(xml.substr(0, end));
    xml.remove_prefix(end);
  }
  return elements;
}

std::string XmlText(absl::string_view xml, absl::string_view name) {
  constexpr size_t kLongestReference = 10;
  const std::vector<absl::string_view> elements = XmlElements(xml, name);
  absl::string_view rest = elements.empty() ? "" : elements.front();
  std::string text;
  while (!rest.empty()) {
    const size_t end =
        rest.front() == '&' ? rest.substr(0, kLongestReference).find(';') : rest.npos;
    const auto character = end == rest.npos ? std::nullopt : Dereference(rest.substr(1, end - 1));
    text += character.value_or(std::string(1, rest.front()));
    rest.remove_prefix(character ? end + 1 : 1);
  }
  return text;
}

}  // namespace convoy
