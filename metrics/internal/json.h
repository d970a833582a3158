// Small JSON helpers for the sinks and hooks, which keep nlohmann's slowly compiling header out of
// their files. Any thread may call them.
#pragma once

#include <set>
#include <string>

namespace convoy {

// Returns `text` as a quoted JSON string. Bytes that are not valid UTF-8 become U+FFFD.
std::string JsonString(const std::string& text);
// Returns the text of a quoted JSON string. It throws if `quoted` is not one.
std::string FromJsonString(const std::string& quoted);
// Returns the keys of a JSON object, or none if `text` is not an object.
std::set<std::string> JsonKeys(const std::string& text);
// Returns the shortest text that parses back to `number`, or "null" if it is not finite.
std::string JsonNumber(double number);

}  // namespace convoy
