#include "mirror/record.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/internal/files.h"
#include "core/internal/macros.h"

namespace convoy::mirror {
namespace {

constexpr const char* kRecordName = "mirror.txt";
constexpr const char* kRolledBack = "rolled-back-to";

}  // namespace

// Each line is a step and then either a digest or kRolledBack.
absl::StatusOr<Record> Record::Read(FileSystem& files, const RunPaths& paths) {
  const std::filesystem::path path = paths.root() / kRecordName;
  CONVOY_ASSIGN_OR_RETURN(const auto found, ReadSmallFile(files, path));
  const std::string text = found.value_or("");
  Record record;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> words =
        absl::StrSplit(absl::StripAsciiWhitespace(line), ' ');
    int64_t step = 0;
    if (!absl::SimpleAtoi(words.first, &step) || words.second.empty()) {
      return absl::DataLossError(absl::StrCat(
          path.string(), " is damaged. Remove it, and give a new mirror or a new run directory."));
    }
    if (words.second == kRolledBack) {
      record.rolled_back_to = step;
    } else {
      record.digests[step] = words.second;
    }
  }
  return record;
}

absl::Status Record::Write(FileSystem& files, const RunPaths& paths) const {
  std::string text;
  for (const auto& [step, digest] : digests) absl::StrAppend(&text, step, " ", digest, "\n");
  if (rolled_back_to) absl::StrAppend(&text, *rolled_back_to, " ", kRolledBack, "\n");
  // Unlike ReplaceFile, this does not bring back a run directory that has been removed.
  CONVOY_ASSIGN_OR_RETURN(const auto file, files.CreatePending(paths.root() / kRecordName));
  CONVOY_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(text))));
  CONVOY_RETURN_IF_ERROR(file->Publish());
  return files.SyncDirectory(paths.root());
}

absl::StatusOr<std::optional<std::string>> ReadSmallFile(FileSystem& files,
                                                         const std::filesystem::path& path) {
  constexpr uint64_t kMostBytes = 64 << 20;
  const auto file = files.OpenForReading(path);
  if (absl::IsNotFound(file.status())) return std::nullopt;
  CONVOY_RETURN_IF_ERROR(file.status());
  if ((*file)->size() > kMostBytes) {
    return absl::DataLossError(absl::StrCat(path.string(), " is over 64 MiB. Move it away."));
  }
  CONVOY_ASSIGN_OR_RETURN(std::string text, ReadUpTo(**file, kMostBytes));
  return text;
}

}  // namespace convoy::mirror
