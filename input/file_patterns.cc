#include <glob.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "convoy/input/files.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

namespace fs = std::filesystem;

// The error callback for glob. It aborts at an unreadable folder, whose data would otherwise be
// left out silently.
int AbortsSearch(const char* /*folder*/, int error) {
  return error != ENOENT && error != ENOTDIR ? 1 : 0;
}

absl::StatusOr<std::vector<std::string>> Expand(const std::string& pattern) {
  // An existing path is taken literally, since a file's name may contain brackets.
  if (std::error_code error; fs::exists(pattern, error)) return std::vector{pattern};
  glob_t found{};
  const int result =
      glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, AbortsSearch, &found);
  std::vector<std::string> paths;
  if (result == 0) paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (result != 0 && result != GLOB_NOMATCH) {
    return absl::PermissionDeniedError(
        absl::StrCat("A folder of '", pattern, "' cannot be read. Check its permissions."));
  }
  std::ranges::sort(paths);
  return paths;
}

// A set of shards. Each path is `before`, the shard's number, and `after`, which begins with
// "-of-COUNT".
struct ShardSet {
  static std::optional<ShardSet> Of(const std::string& path) {
    constexpr const char* kDigits = "0123456789";
    const size_t of = path.rfind("-of-");
    if (of == std::string::npos || of == 0 || path.find('/', of) != std::string::npos) return {};
    const size_t first = path.find_last_not_of(kDigits, of - 1) + 1;
    const std::string rest = path.substr(of + 4);
    const std::string count = rest.substr(0, rest.find_first_not_of(kDigits));
    ShardSet set{.before = path.substr(0, first), .after = path.substr(of), .digits = of - first};
    if (first == of || !absl::SimpleAtoi(count, &set.count)) return {};
    return set;
  }

  std::string PathOf(int64_t number, size_t width) const {
    return absl::StrFormat("%s%0*d%s", before, static_cast<int>(width), number, after);
  }

  // Whether shard `number` exists, with or without leading zeros in its name.
  bool Has(int64_t number) const {
    return Exists(PathOf(number, digits)) || Exists(PathOf(number, 1));
  }
  bool Exists(const std::string& path) const {
    std::error_code ignored;
    return IsUrl(path) ? in_s3.contains(path) : fs::exists(path, ignored);
  }

  // Returns the path of the first missing shard, if any. Shards may be numbered from 0 or from 1.
  std::optional<std::string> FirstMissing() const {
    const int64_t first = !Has(0) && Has(count) ? 1 : 0;
    for (int64_t number = first; number < first + count; ++number) {
      if (Has(number)) continue;
      if (number > 0 || count == 1) return PathOf(number, digits);
      return absl::StrCat(PathOf(0, digits), " (or ", PathOf(count, digits),
                          ", if they count from 1)");
    }
    return std::nullopt;
  }

  std::string before;
  std::string after;
  size_t digits = 0;
  int count = 0;
  std::set<std::string> in_s3;  // For a set in S3, these are the shards that a listing has found.
};

absl::Status AddObjects(const std::string& pattern, std::set<fs::path>& seen,
                        std::vector<ListedFile>& files) {
  CONVOY_ASSIGN_OR_RETURN(const std::vector<ObjectInfo> objects, MatchObjects(pattern));
  if (objects.empty()) {
    return absl::NotFoundError(absl::StrCat("No object matches '", WithoutSecrets(pattern),
                                            "'. Check the URL, and add /* to that of a folder."));
  }
  for (const ObjectInfo& object : objects) {
    if (!seen.insert(object.location).second) continue;
    files.push_back({object.name(), object.size, object.location, object.version});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ListedFile>> ListFiles(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return absl::InvalidArgumentError("Give at least one file or glob.");
  std::vector<ListedFile> files;
  std::set<fs::path> seen;
  for (const std::string& pattern : patterns) {
    if (IsUrl(pattern)) {
      CONVOY_RETURN_IF_ERROR(AddObjects(pattern, seen, files));
      continue;
    }
    CONVOY_ASSIGN_OR_RETURN(std::vector<std::string> paths, Expand(pattern));
    std::error_code error;
    std::erase_if(paths, [&](const std::string& path) { return fs::is_directory(path, error); });
    if (paths.empty()) {
      return absl::NotFoundError(absl::StrCat(
          "No file matches '", pattern, "'. ",
          fs::is_directory(pattern, error) ? "It is a folder: add /* or the like."
                                           : "Check the path, and that this host has the files."));
    }
    for (std::string& path : paths) {
      const uint64_t size = fs::file_size(path, error);
      if (error) {
        return absl::FailedPreconditionError(
            absl::StrCat(path, " is no regular file that can be read: ", error.message(), "."));
      }
      if (seen.insert(fs::path(path).lexically_normal()).second) {
        files.push_back({std::move(path), size});
      }
    }
  }
  return files;
}

absl::StatusOr<std::vector<ListedFile>> FilesOfRank(const std::vector<ListedFile>& files,
                                                    const SourceOptions& options) {
  if (files.empty()) return absl::InvalidArgumentError("There are no files. Give at least one.");
  if (std::ssize(files) < options.ranks) {
    return absl::InvalidArgumentError(absl::StrCat("There are fewer files (", files.size(),
                                                   ") than ranks (", options.ranks,
                                                   "). Use Sharding::kBySample."));
  }
  std::vector<ListedFile> own;
  for (size_t i = options.rank; i < files.size(); i += options.ranks) own.push_back(files[i]);
  return own;
}

absl::Status CheckShardsExist(const std::vector<ListedFile>& files) {
  std::set<std::pair<std::string, std::string>> checked;
  for (const ListedFile& file : files) {
    std::optional<ShardSet> set = ShardSet::Of(file.path);
    if (!set || !checked.emplace(set->before, set->after).second) continue;
    if (IsUrl(file.path)) {
      // Only a listing can tell, which a web server lacks and a bucket may forbid.
      if (!file.path.starts_with("s3://")) continue;
      const auto objects = MatchObjects(absl::StrCat(set->before, "*", set->after));
      if (absl::IsPermissionDenied(objects.status())) continue;
      CONVOY_RETURN_IF_ERROR(objects.status());
      for (const ObjectInfo& object : *objects) set->in_s3.insert(object.location);
    }
    if (const std::optional<std::string> missing = set->FirstMissing()) {
      return absl::NotFoundError(
          absl::StrCat(*missing, " is missing from its set of ", set->count,
                       " shards. Get the file, or set allow_missing_shards to do without it."));
    }
  }
  return absl::OkStatus();
}

}  // namespace convoy
