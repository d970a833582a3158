#include "metrics/internal/json.h"

#include "nlohmann/json.hpp"

namespace convoy {

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string FromJsonString(const std::string& quoted) {
  return nlohmann::json::parse(quoted).get<std::string>();
}

std::set<std::string> JsonKeys(const std::string& text) {
  const auto object = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::set<std::string> keys;
  if (!object.is_object()) return keys;
  for (const auto& item : object.items()) keys.insert(item.key());
  return keys;
}

std::string JsonNumber(double number) { return nlohmann::json(number).dump(); }

}  // namespace convoy
