// The files that one keeper holds, and the rule for how much memory they may take.
#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "absl/status/statusor.h"
#include "keeper/internal/memory_file.h"
#include "keeper/internal/messages.pb.h"

namespace convoy {

// A shelf holds the files of two snapshots: the newest whole one, and the one that is being written
// over the pages of an older one. They take at most half of the memory that the job leaves
// available. Not thread-safe.
class Shelf {
 public:
  struct File {
    MemoryFile memory;
    uint64_t size = 0;
  };

  // Returns ResourceExhausted if memory is short. The result is valid until the shelf next changes.
  absl::StatusOr<const File*> Create(const wire::KeeperRequest::Create& request);
  absl::StatusOr<const File*> Find(const wire::KeptFile& id) const;

  // Frees everything if the job has gone on without this host, and has made `snapshot` elsewhere.
  void FreeIfOlderThan(uint64_t snapshot);
  // Frees everything if the host's other processes have grown, and little memory is left.
  void FreeIfMemoryIsShort();
  // Frees everything. From now on, Create and Find return `reason`.
  void Close(absl::Status reason);

 private:
  void BeginSnapshot(const wire::SnapshotSlot& slot);
  absl::Status CheckRoomFor(uint64_t size) const;
  uint64_t ResidentBytes() const;

  std::map<std::pair<uint64_t, int>, File> files_;  // Keyed by the snapshot and the rank.
  std::map<int, File> reusable_;                    // Keyed by the rank.
  uint64_t newest_ = 0;
  absl::Status closed_;
};

}  // namespace convoy
