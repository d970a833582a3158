// Finds the shards that a WebDataset's patterns name, on a disk or behind URLs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/remote/objects.h"

namespace convoy {

struct ListedShard {
  ObjectInfo object;
  std::string name;  // The location without its secrets, which samples and messages show.
};

// Returns the shards in the order of the patterns. Braces keep their own order, and the matches of
// a glob are sorted bytewise. It is an error if a name or a glob matches nothing.
absl::StatusOr<std::vector<ListedShard>> ListShards(const std::vector<std::string>& patterns);

// Returns a checksum of the first 256 KiB of up to 32 evenly spread shards. It takes few requests,
// and unlike a server's ETags it stays the same when the data is copied to another place.
// Checkpoints hold it, so it must never change.
absl::StatusOr<uint64_t> FingerprintOfShards(const std::vector<ListedShard>& shards);

}  // namespace convoy
