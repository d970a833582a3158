#include "input/file_patterns.h"

#include <glob.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/macros.h"

namespace convoy {
namespace {

namespace fs = std::filesystem;

// A folder that cannot be read would leave out data without a word.
int AbortsSearch(const char* /*folder*/, int error) {
  return error != ENOENT && error != ENOTDIR ? 1 : 0;
}

absl::StatusOr<std::vector<std::string>> Expand(const std::string& pattern) {
  // A real name may have brackets in it.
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

}  // namespace

absl::StatusOr<std::vector<ListedFile>> ListFiles(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return absl::InvalidArgumentError("Give at least one file or glob.");
  std::vector<ListedFile> files;
  std::set<fs::path> seen;
  for (const std::string& pattern : patterns) {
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

}  // namespace convoy
