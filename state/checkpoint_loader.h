// Bringing one checkpoint from disk to all ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/internal/checkpoint_reader.h"
#include "checkpoint/internal/page_buffer.h"
#include "collectives/internal/agreement.h"
#include "state/loaded_state.h"

namespace convoy {

// Every rank makes one, and the same calls. If the directory is `shared`, each rank reads a part;
// else only the chief uses its reader.
class CheckpointLoader {
 public:
  CheckpointLoader(Agreement& ranks, CheckpointReader reader, bool shared);
  CheckpointLoader(const CheckpointLoader&) = delete;
  CheckpointLoader& operator=(const CheckpointLoader&) = delete;

  // Checks every byte of the checkpoint, and puts the replicated tensors and this rank's own into
  // `buffer`. Sharded tensors stay on disk until a State says which part it wants. Returns what is
  // damaged, in words, or an empty string.
  absl::StatusOr<std::string> Load(PageBuffer& buffer);

  // After a Load that found no damage. It refers to this loader and the buffer.
  LoadedState& loaded() { return loaded_; }
  const Manifest& manifest() const { return reader_.manifest(); }

 private:
  void Place(const std::vector<const StoredTensor*>& tensors, std::span<std::byte> memory);
  absl::Status LoadReplicated(const Extents& extents, std::span<std::byte> out);
  absl::Status Deliver(const Extents& extents, int rank, std::span<std::byte> out);
  absl::Status FetchShard(const std::string& name, uint64_t begin, std::span<std::byte> out);
  std::pair<uint64_t, uint64_t> ShareOf(int rank, uint64_t total) const;

  Agreement& ranks_;
  Communicator& communicator_;
  CheckpointReader reader_;
  const bool shared_;
  std::map<std::string, const StoredTensor*> sharded_;
  LoadedState loaded_;
  // A rank that cannot read keeps its part in the collectives, and says so at the next agreement.
  absl::Status read_status_;
};

}  // namespace convoy
