// Reads a LevelDB table, which is the file format of a TensorFlow checkpoint's index.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace convoy {

// Returns the keys and values of an uncompressed LevelDB table. It is safe to pass untrusted bytes.
// A malformed table gives DataLoss, with a message worded to follow the file's name.
absl::StatusOr<std::map<std::string, std::string>> ReadLevelDbTable(absl::string_view bytes);

}  // namespace convoy
