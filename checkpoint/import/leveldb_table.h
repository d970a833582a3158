#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// The keys and values of an uncompressed LevelDB table. Any `bytes` are safe to pass: the result is
// then DataLoss, with a reason that reads on from the file's name and a colon.
absl::StatusOr<std::map<std::string, std::string>> ReadLevelDbTable(absl::string_view bytes);

}  // namespace convoy
