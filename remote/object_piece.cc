#include "remote/object_piece.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace convoy {

std::string VersionFromETag(absl::string_view etag) {
  etag = absl::StripPrefix(absl::StripPrefix(etag, "W/"), "\"");
  return std::string(absl::StripSuffix(etag, "\""));
}

absl::StatusOr<ObjectPiece> ObjectPiece::Of(const HttpResponse& response) {
  ObjectPiece piece{.version = VersionFromETag(response.Header("etag"))};
  if (piece.version.empty()) piece.version = response.Header("last-modified");
  if (response.status == 206) {
    // The header has the form "bytes FIRST-LAST/SIZE".
    const std::vector<std::string> words =
        absl::StrSplit(response.Header("content-range"), absl::ByAnyChar(" -/"));
    uint64_t last = 0;
    if (words.size() == 4 && absl::SimpleAtoi(words[1], &piece.begin) &&
        absl::SimpleAtoi(words[2], &last) && absl::SimpleAtoi(words[3], &piece.object_size) &&
        piece.begin <= last && last < piece.object_size) {
      piece.end = last + 1;
      return piece;
    }
  } else if (absl::SimpleAtoi(response.Header("content-length"), &piece.object_size)) {
    piece.end = piece.object_size;
    return piece;
  }
  return absl::FailedPreconditionError(
      "the server does not tell its size. Give the URL of the file itself, and not of a page "
      "about it, or download the file");
}

}  // namespace convoy
