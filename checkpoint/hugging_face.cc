#include "checkpoint/internal/hugging_face.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"

namespace convoy::hugging_face {
namespace {

// Only the name is judged. A shard may be a symbolic link to anywhere, as it is in the Hub's cache.
bool StaysInFolder(const std::string& name) {
  const std::filesystem::path path(name);
  return path.has_filename() && path.is_relative() && !absl::StrContains(name, '\0') &&
         std::none_of(path.begin(), path.end(), [](const auto& part) { return part == ".."; });
}

}  // namespace

std::string ShardName(size_t number, size_t count) {
  return absl::StrFormat("model-%05d-of-%05d.safetensors", number, count);
}

bool IsWeightFileName(absl::string_view name) {
  if (name == kWeightsName || name == kIndexName) return true;
  const std::pair<absl::string_view, absl::string_view> digits =
      absl::StrSplit(absl::StripSuffix(absl::StripPrefix(name, "model-"), ".safetensors"), "-of-");
  size_t number = 0;
  size_t count = 0;
  return absl::SimpleAtoi(digits.first, &number) && absl::SimpleAtoi(digits.second, &count) &&
         name == ShardName(number, count);
}

std::string EncodeIndex(const WeightMap& shards, uint64_t tensor_bytes) {
  nlohmann::json index;
  index["metadata"]["total_size"] = tensor_bytes;
  index["weight_map"] = shards;
  return index.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
}

absl::StatusOr<WeightMap> DecodeIndex(const std::string& text, absl::string_view path) {
  const auto invalid = [&](absl::string_view problem) {
    return absl::DataLossError(absl::StrCat(path, " is not a valid index of shards: ", problem,
                                            ". Mend it, or fetch it again."));
  };
  nlohmann::json index;
  try {
    index = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::pair<absl::string_view, absl::string_view> code_and_text =
        absl::StrSplit(error.what(), absl::MaxSplits("] ", 1));
    return invalid(absl::StrCat("it must be JSON in UTF-8 (", code_and_text.second, ")"));
  }
  const auto listed = index.find("weight_map");
  if (listed == index.end() || !listed->is_object() || listed->empty()) {
    return invalid("it has no \"weight_map\" that maps tensors to files");
  }
  WeightMap shards;
  for (const auto& item : listed->items()) {
    if (!item.value().is_string()) {
      return invalid(absl::StrCat("the file of '", item.key(), "' is not a string"));
    }
    const std::string& file = shards[item.key()] = item.value().get<std::string>();
    if (StaysInFolder(file)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(path, " puts '", item.key(), "' in ", item.value().dump(),
                     ", which is no file in its folder. Move the shard there, and name it so."));
  }
  return shards;
}

}  // namespace convoy::hugging_face
