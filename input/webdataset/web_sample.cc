#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "convoy/input/webdataset.h"
#include "core/internal/macros.h"
#include "core/internal/printable.h"

namespace convoy {

absl::StatusOr<absl::string_view> WebSample::Bytes(absl::string_view extensions) const {
  for (const absl::string_view wanted : absl::StrSplit(extensions, ';')) {
    for (const File& file : files) {
      if (absl::EqualsIgnoreCase(file.extension, wanted)) return file.bytes;
    }
  }
  constexpr size_t kMostShown = 10;
  const auto quote = [](std::string* text, const File& file) {
    absl::StrAppend(text, "'", Printable(file.extension), "'");
  };
  return absl::NotFoundError(absl::StrCat(
      Where(), " has no '", extensions, "' file. It has ",
      absl::StrJoin(files.first(std::min(files.size(), kMostShown)), ", ", quote),
      files.size() > kMostShown ? " and more" : "",
      ". Check the extension, and that the files of a sample are adjacent in the archive, as tar "
      "--sort=name makes them."));
}

absl::StatusOr<int64_t> WebSample::Int64(absl::string_view extensions) const {
  CONVOY_ASSIGN_OR_RETURN(const absl::string_view text, Bytes(extensions));
  constexpr absl::string_view kByteOrderMark = "\xef\xbb\xbf";
  int64_t number = 0;
  if (absl::SimpleAtoi(absl::StripPrefix(text, kByteOrderMark), &number)) return number;
  constexpr size_t kMostShown = 40;
  return absl::InvalidArgumentError(absl::StrCat(
      Where(), ": its '", extensions, "' file holds '", Printable(text.substr(0, kMostShown)),
      text.size() > kMostShown ? "..." : "", "', and not a whole number."));
}

std::string WebSample::Where() const {
  return Printable(absl::StrCat(shard, ", sample '", key, "'"));
}

}  // namespace convoy
