#include "checkpoint/internal/tensorflow_prefix.h"

#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/internal/file_system.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using Path = std::filesystem::path;

constexpr const char* kStateFile = "checkpoint";
constexpr const char* kCurrentField = "model_checkpoint_path";
constexpr uint64_t kMaxStateFileBytes = uint64_t{64} << 20;

bool IsFile(const Path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

bool IsPrefix(const Path& path) { return IsFile(path.string() + ".index"); }

// Returns the checkpoint's prefix if `path` is named like one of a checkpoint's files.
std::optional<Path> WithoutSuffix(Path path) {
  const std::string suffix = path.extension().string();
  const bool data = absl::StartsWith(suffix, ".data-") && absl::StrContains(suffix, "-of-");
  if (!data && suffix != ".index" && suffix != ".meta") return std::nullopt;
  return path.replace_extension();
}

// People write state files by hand, and editors and shells on Windows add a byte order mark or
// write UTF-16.
std::string ToUtf8(absl::string_view bytes) {
  const bool little_endian = absl::ConsumePrefix(&bytes, "\xff\xfe");
  if (!little_endian && !absl::ConsumePrefix(&bytes, "\xfe\xff")) {
    return std::string(absl::StripPrefix(bytes, "\xef\xbb\xbf"));
  }
  std::u16string text;
  for (; bytes.size() >= 2; bytes.remove_prefix(2)) {
    const auto low = static_cast<uint8_t>(bytes[little_endian ? 0 : 1]);
    const auto high = static_cast<uint8_t>(bytes[little_endian ? 1 : 0]);
    text += static_cast<char16_t>((high << 8) | low);
  }
  try {
    return Path(text).string();
  } catch (const std::filesystem::filesystem_error&) {
    return "";  // The text is not valid UTF-16.
  }
}

// Returns the text between the quotes of the model_checkpoint_path field, without unescaping it.
// Protobuf's own parser would refuse a Windows path that was typed with single backslashes.
std::optional<std::string> FindCurrentField(absl::string_view text) {
  std::optional<std::string> value;
  for (absl::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (!absl::ConsumePrefix(&line, kCurrentField)) continue;
    line = absl::StripLeadingAsciiWhitespace(line);
    if (!absl::ConsumePrefix(&line, ":")) continue;
    line = absl::StripLeadingAsciiWhitespace(line);
    if (!absl::StartsWith(line, "\"") && !absl::StartsWith(line, "'")) return std::nullopt;
    size_t end = 1;
    while (end < line.size() && line[end] != line.front()) end += line[end] == '\\' ? 2 : 1;
    if (end >= line.size()) return std::nullopt;
    // If the field occurs more than once, the last one counts, as in TensorFlow.
    value = std::string(line.substr(1, end - 1));
  }
  return value;
}

// Returns the prefixes that a path in a state file may refer to, best first. An absolute path goes
// stale when its directory is moved, and points to the original when the directory is copied, so
// the files beside the state file are preferred to it.
std::vector<Path> Candidates(const Path& directory, const std::string& stored) {
  const Path local = directory / stored.substr(stored.find_last_of("/\\") + 1);
  if (Path(stored).is_absolute()) return {local, stored};
  return {directory / stored, local};
}

absl::StatusOr<Path> FollowStateFile(const Path& path) {
  CONVOY_ASSIGN_OR_RETURN(const auto file, MakePosixFileSystem()->OpenForReading(path));
  std::string bytes(file->size() <= kMaxStateFileBytes ? file->size() : 0, '\0');
  CONVOY_RETURN_IF_ERROR(file->ReadAt(0, std::as_writable_bytes(std::span(bytes))));
  const std::optional<std::string> field = FindCurrentField(ToUtf8(bytes));
  if (!field) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " is no TensorFlow state file: it lacks a line such as ",
                     kCurrentField, ": \"model.ckpt-100\". Mend it, or name an .index file."));
  }
  std::string unescaped;
  if (!absl::CUnescape(*field, &unescaped)) unescaped = *field;
  for (const std::string& stored : {unescaped, *field}) {
    for (const Path& candidate : Candidates(path.parent_path(), stored)) {
      if (IsPrefix(candidate)) return candidate;
    }
  }
  return absl::NotFoundError(absl::StrCat(path.string(), " names the TensorFlow checkpoint \"",
                                          *field, "\", whose .index file is missing. ",
                                          "Restore that file, or name another .index file."));
}

absl::StatusOr<std::optional<Path>> FindInDirectory(const Path& directory) {
  if (IsFile(directory / kStateFile)) return FollowStateFile(directory / kStateFile);
  if (Path saved_model = directory / "variables" / "variables"; IsPrefix(saved_model)) {
    return saved_model;
  }
  CONVOY_ASSIGN_OR_RETURN(auto names, MakePosixFileSystem()->List(directory));
  std::erase_if(names, [](const std::string& name) { return !absl::EndsWith(name, ".index"); });
  if (names.empty()) return std::nullopt;
  if (names.size() == 1) return WithoutSuffix(directory / names.front());
  return absl::InvalidArgumentError(
      absl::StrCat(directory.string(), " has several TensorFlow checkpoints and no state file. ",
                   "Name one of them: ", absl::StrJoin(names, ", ")));
}

}  // namespace

absl::StatusOr<std::optional<Path>> FindTensorFlowPrefix(const Path& path) {
  if (IsPrefix(path)) return path;
  if (std::error_code error; std::filesystem::is_directory(path, error)) {
    return FindInDirectory(path);
  }
  if (!IsFile(path)) return std::nullopt;
  if (path.filename() == kStateFile) return FollowStateFile(path);
  return WithoutSuffix(path);
}

}  // namespace convoy
