// Reads one checkpoint from disk, verifies it, and distributes its tensors to all ranks.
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

// Every rank constructs one and makes the same calls. If the run directory is `shared`, each rank
// reads part of the checkpoint. Otherwise only the chief reads, and sends the data to the others.
class CheckpointLoader {
 public:
  CheckpointLoader(Agreement& ranks, CheckpointReader reader, bool shared);
  CheckpointLoader(const CheckpointLoader&) = delete;
  CheckpointLoader& operator=(const CheckpointLoader&) = delete;

  // Verifies every byte of the checkpoint, and loads the replicated tensors and this rank's
  // per-rank tensors into `buffer`. Sharded tensors stay on disk until a State asks for its part.
  // If `program` has sliced weights, so do all but the small replicated tensors, since a run that
  // was not sharded has saved its weights and moments as such.
  // Returns a description of the damage, or an empty string if there is none.
  absl::StatusOr<std::string> Load(const StateList& program, PageBuffer& buffer);

  // Valid after a Load that found no damage. The result refers to this loader and to the buffer.
  LoadedState& loaded() { return loaded_; }
  const Manifest& manifest() const { return reader_.manifest(); }

 private:
  void Place(const std::vector<const StoredTensor*>& tensors, std::span<std::byte> memory);
  void LeaveOnDisk(const StoredTensor& tensor);
  absl::Status LoadReplicated(const Extents& extents, std::span<std::byte> out);
  absl::Status Deliver(const Extents& extents, int rank, std::span<std::byte> out);
  absl::Status FetchShard(const std::string& name, uint64_t begin, std::span<std::byte> out);
  std::pair<uint64_t, uint64_t> ShareOf(int rank, uint64_t total) const;

  Agreement& ranks_;
  Communicator& communicator_;
  CheckpointReader reader_;
  const bool shared_;
  std::map<std::string, const StoredTensor*> on_disk_;  // What this rank reads only on request.
  LoadedState loaded_;
  // This rank's first read error. The rank still takes part in the collectives, and reports the
  // error at the next agreement.
  absl::Status read_status_;
};

}  // namespace convoy
