#include "input/webdataset/shard_listing.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/input/files.h"
#include "convoy/input/fingerprint.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"
#include "input/webdataset/braces.h"

namespace convoy {
namespace {

// Splits at each "::", except in the brackets of an IPv6 address.
std::vector<absl::string_view> SplitJoinedPatterns(absl::string_view text) {
  std::vector<absl::string_view> patterns;
  size_t begin = 0;
  bool in_brackets = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[' || text[i] == ']') in_brackets = text[i] == '[';
    if (in_brackets || text.substr(i, 2) != "::") continue;
    patterns.push_back(text.substr(begin, i - begin));
    begin = ++i + 1;
  }
  patterns.push_back(text.substr(begin));
  return patterns;
}

// Returns the names and globs that one string of WebDataset::patterns stands for.
absl::StatusOr<std::vector<std::string>> ExpandPatterns(const std::string& text) {
  // An existing path is taken literally, whatever characters it has.
  if (std::error_code error; std::filesystem::exists(text, error)) return std::vector{text};
  std::vector<std::string> all;
  for (const absl::string_view pattern : SplitJoinedPatterns(text)) {
    if (absl::StartsWith(pattern, "pipe:")) {
      return absl::InvalidArgumentError(
          "A 'pipe:' command cannot give a shard, since a resume has to seek in it. Give the "
          "shard's s3:// or https:// URL itself.");
    }
    const absl::StatusOr<std::vector<std::string>> names = ExpandBraces(pattern);
    if (!names.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The pattern '", Printable(WithoutSecrets(pattern)), "' ", names.status().message()));
    }
    all.insert(all.end(), names->begin(), names->end());
  }
  return all;
}

// Whether `name` stands for a number of objects that only a search can tell. In a web server's URL,
// a question mark begins the query.
bool TakesASearch(const std::string& name) {
  return !IsUrl(name) || (absl::StartsWithIgnoreCase(name, "s3://") &&
                          name.find_first_of("*?[") != std::string::npos);
}

absl::StatusOr<std::vector<ObjectInfo>> Search(const std::string& name) {
  std::vector<ObjectInfo> found;
  if (!IsUrl(name)) {
    CONVOY_ASSIGN_OR_RETURN(const std::vector<ListedFile> files, ListFiles({name}));
    for (const ListedFile& file : files) found.push_back({file.path, file.size});
    return found;
  }
  CONVOY_ASSIGN_OR_RETURN(found, MatchObjects(name));
  if (!found.empty()) return found;
  return absl::NotFoundError(absl::StrCat("No object matches '", Printable(WithoutSecrets(name)),
                                          "'. Check the bucket and the path."));
}

}  // namespace

absl::StatusOr<std::vector<ListedShard>> ListShards(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return absl::InvalidArgumentError("Give at least one shard or pattern.");
  std::vector<ListedShard> shards;
  const auto add = [&](const absl::StatusOr<std::vector<ObjectInfo>>& objects) {
    if (!objects.ok()) return objects.status();
    for (const ObjectInfo& object : *objects) shards.push_back({object, object.name()});
    return absl::OkStatus();
  };
  // Consecutive URLs are looked up together, which takes far fewer requests.
  std::vector<std::string> urls;
  for (const std::string& pattern : patterns) {
    CONVOY_ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandPatterns(pattern));
    for (const std::string& name : names) {
      if (!TakesASearch(name)) {
        urls.push_back(name);
        continue;
      }
      if (!urls.empty()) CONVOY_RETURN_IF_ERROR(add(StatObjects(std::exchange(urls, {}))));
      CONVOY_RETURN_IF_ERROR(add(Search(name)));
    }
  }
  if (!urls.empty()) CONVOY_RETURN_IF_ERROR(add(StatObjects(urls)));
  return shards;
}

absl::StatusOr<uint64_t> FingerprintOfShards(const std::vector<ListedShard>& shards) {
  const size_t count = std::min<size_t>(shards.size(), 32);
  std::vector<std::byte> start(256 << 10);
  Fingerprint fingerprint;
  for (size_t i = 0; i < count; ++i) {
    CONVOY_ASSIGN_OR_RETURN(const auto reader,
                            ObjectReader::Open(shards[i * shards.size() / count].object));
    CONVOY_ASSIGN_OR_RETURN(const size_t size, reader->ReadAt(0, start));
    fingerprint.Add(std::span(start).first(size));
  }
  return fingerprint.value();
}

}  // namespace convoy
