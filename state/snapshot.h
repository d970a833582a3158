// A copy in memory of what a program's states write on one rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "checkpoint/internal/manifest.h"
#include "checkpoint/internal/page_buffer.h"
#include "collectives/internal/agreement.h"
#include "convoy/session_manager/job.h"
#include "core/internal/cancellation.h"
#include "state/internal/state_list.h"

namespace convoy {

class PinnedBuffer;

// The first byte of `shard` in its whole tensor. InvalidArgument if `part` does not fit there.
absl::StatusOr<uint64_t> ShardBegin(const TensorSpec& part, const Shard& shard);

// Says by its name whether a state takes part. An empty filter takes all.
using StateFilter = std::function<bool(const std::string& name)>;

class Snapshot {
 public:
  struct Entry {
    std::string name;
    TensorKind kind = TensorKind::kReplicated;
    TensorSpec spec;     // Of the whole tensor.
    uint64_t begin = 0;  // The place of a shard's bytes in the whole tensor.
    size_t size = 0;
    WriteOptions options;
    int writer = 0;                // Which rank saves a replicated tensor.
    bool is_on_every_rank = true;  // Whether the other ranks have copies of it too.
    // If they have not, what they compare in its place: of a tensor on the host its checksum, and
    // of one on a GPU some sums of its elements, which are pinned like a copy.
    std::optional<uint32_t> checksum;
    std::span<const std::byte> sums;
    std::optional<size_t> offset;  // In the buffer; nothing if another rank has the copy.
    std::byte* pinned = nullptr;   // If not null, where the copy is instead.
  };

  struct Options {
    // Divides the replicated tensors among this many ranks. Nothing: every rank copies them all.
    std::optional<int> writers;
    std::optional<int64_t> step;  // For errors.
    // If given, tensors on a GPU are copied there in the background: see AwaitCopies.
    PinnedBuffer* pinned = nullptr;
    // With `writers`: the replicated tensors that every rank copies, however large they are.
    std::set<std::string> on_every_rank;
    StateFilter takes;
  };

  // Calls every State's Save, and involves no other rank. The snapshot lives in `buffer`.
  static absl::StatusOr<Snapshot> Capture(Job& job, const StateList& list, PageBuffer& buffer,
                                          const Options& options);

  const std::vector<Entry>& entries() const { return entries_; }
  std::span<std::byte> bytes(const Entry& entry) const {
    return entry.pinned != nullptr ? std::span(entry.pinned, entry.size)
                                   : buffer_->bytes(*entry.offset, entry.size);
  }

  // For any thread, before it reads the bytes. Fails if a collective that they, or another rank's,
  // stem from was aborted on this rank, so every rank must have succeeded before any is trusted.
  absl::Status AwaitCopies(const Cancellation& interrupt) const {
    return await_gpu_ ? await_gpu_(interrupt) : absl::OkStatus();
  }

  // Every rank calls it. Refuses a name that is written twice, and ranks whose replicated tensors
  // differ in name, dtype, shape or writer.
  absl::Status CheckAcrossRanks(Agreement& ranks) const;

 private:
  class Writer;

  explicit Snapshot(PageBuffer& buffer) : buffer_(&buffer) {}

  PageBuffer* buffer_;
  std::vector<Entry> entries_;
  std::function<absl::Status(const Cancellation&)> await_gpu_;
};

}  // namespace convoy
