// JSON for the hooks that write it, without nlohmann's slow header.
#pragma once

#include <set>
#include <string>

namespace convoy {

// In quotes. Bytes that are no UTF-8 are replaced.
std::string JsonString(const std::string& text);
// The reverse.
std::string FromJsonString(const std::string& quoted);
// Of an object; none if the text is no object.
std::set<std::string> JsonKeys(const std::string& text);
// The shortest that reads back the same; null if it is not finite.
std::string JsonNumber(double number);

}  // namespace convoy
