// A copy in memory of what a scaffold's states write on one rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "checkpoint/data_file.h"
#include "checkpoint/page_buffer.h"
#include "convoy/session_manager/state.h"
#include "session_manager/agreement.h"

namespace convoy {

class Scaffold;

// The name in a checkpoint of the tensor that the state `state` calls `name`.
std::string JoinNames(absl::string_view state, absl::string_view name);

// The first byte of `shard` in its whole tensor. InvalidArgument if `part` does not fit there.
absl::StatusOr<uint64_t> ShardBegin(const TensorSpec& part, const Shard& shard);

class Snapshot {
 public:
  struct Entry {
    std::string name;
    TensorKind kind = TensorKind::kReplicated;
    TensorSpec spec;     // Of the whole tensor.
    uint64_t begin = 0;  // The place of a shard's bytes in the whole tensor.
    size_t size = 0;
    bool must_be_finite = false;
    int writer = 0;                // Which rank saves a replicated tensor.
    std::optional<size_t> offset;  // In the buffer; nothing if another rank has the copy.
  };

  struct Options {
    // Divides the replicated tensors among this many ranks. Nothing: every rank copies them all.
    std::optional<int> writers;
    std::optional<int64_t> step;  // For errors.
  };

  // Calls every State's Save, and involves no other rank. The snapshot lives in `buffer`.
  static absl::StatusOr<Snapshot> Capture(Scaffold& scaffold, PageBuffer& buffer,
                                          const Options& options);

  const std::vector<Entry>& entries() const { return entries_; }
  std::span<std::byte> bytes(const Entry& entry) const {
    return buffer_->bytes(*entry.offset, entry.size);
  }

  // What this rank has a copy of.
  std::vector<TensorPart> Parts() const;

  // Every rank calls it. Refuses a name that is written twice, and ranks whose replicated tensors
  // differ in name, dtype, shape or writer.
  absl::Status CheckAcrossRanks(Agreement& ranks) const;

 private:
  class Writer;

  explicit Snapshot(PageBuffer& buffer) : buffer_(&buffer) {}

  PageBuffer* buffer_;
  std::vector<Entry> entries_;
};

}  // namespace convoy
