// Reads from a response which object it is of, and which of its bytes it holds.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "remote/internal/http_client.h"

namespace convoy {

// Returns an ETag as ObjectInfo::version has it, without the quotes that only some servers add.
std::string VersionFromETag(absl::string_view etag);

struct ObjectPiece {
  // `response` answers a GET of a range. A server that knows no ranges sends the whole object.
  static absl::StatusOr<ObjectPiece> Of(const HttpResponse& response);

  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t object_size = 0;
  std::string version;
};

}  // namespace convoy
