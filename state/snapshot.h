// A copy in memory of the tensors that a program's states write on one rank.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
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
#include "state/internal/borrower.h"
#include "state/internal/state_list.h"
#include "state/loan/snapshot_loan.h"

namespace convoy {

class PinnedBuffer;

// Returns the byte offset of `shard` in its whole tensor, or InvalidArgument if `part` does not
// fit.
absl::StatusOr<uint64_t> ShardBegin(const TensorSpec& part, const Shard& shard);

// Selects states by name. An empty filter selects all of them.
using StateFilter = std::function<bool(const std::string& name)>;

class Snapshot {
 public:
  struct Entry {
    std::string name;
    TensorKind kind = TensorKind::kReplicated;
    TensorSpec spec;     // The dtype and shape of the whole tensor.
    uint64_t begin = 0;  // The offset of a shard's bytes in the whole tensor.
    size_t size = 0;
    WriteOptions options;
    int writer = 0;                // The rank that saves a replicated tensor.
    bool is_on_every_rank = true;  // Whether every rank copies the tensor, and not just the writer.
    // If only the writer copies the tensor, the ranks compare one of these instead of its bytes:
    // the checksum of a tensor on the host, or partial sums of a tensor on a GPU. The sums are in
    // pinned memory. A lent tensor's checksum is 0 until AwaitCopies.
    std::optional<uint32_t> checksum;
    std::span<const std::byte> sums;
    // The offset of the copy in the buffer. It is unset if only another rank has a copy, or if the
    // copy is in pinned memory.
    std::optional<size_t> offset;
    // If this is not null, the copy is here in pinned memory, and not in the buffer.
    std::byte* pinned = nullptr;
    bool is_watched = false;  // Whether the tensor is lent without a promise. See borrower.h.
  };

  struct Options {
    // The number of ranks among which to divide the work of saving the replicated tensors. If it is
    // unset, every rank copies all of them.
    std::optional<int> writers;
    std::optional<int64_t> step;  // It is used only in error messages.
    // If this is set, tensors on a GPU are copied into it asynchronously. See AwaitCopies.
    PinnedBuffer* pinned = nullptr;
    // The replicated tensors that every rank copies, however large, even if `writers` is set.
    std::set<std::string> on_every_rank;
    StateFilter takes;
    // If this is set, so must `pinned` be. Lent tensors are then copied only after BeginLoan, and
    // those on a GPU on this stream, which is made when it is first needed.
    std::shared_ptr<CUstream_st>* loan_stream = nullptr;
    bool borrows_watched = true;  // If this is false, watched tensors are copied at once.
    // If this rank would have to copy more bytes, Capture fails with ResourceExhausted.
    uint64_t most_bytes = UINT64_MAX;
  };

  // Calls every State's Save, and involves no other rank. The copies are stored in `buffer`, which
  // must outlive the snapshot.
  static absl::StatusOr<Snapshot> Capture(Job& job, const StateList& list, PageBuffer& buffer,
                                          const Options& options);

  const std::vector<Entry>& entries() const { return entries_; }
  // How many bytes this rank copies.
  uint64_t copied_bytes() const { return copied_bytes_; }
  std::span<std::byte> bytes(const Entry& entry) const {
    return entry.pinned != nullptr ? std::span(entry.pinned, entry.size)
                                   : buffer_->bytes(*entry.offset, entry.size);
  }

  // Starts to copy the lent tensors. Call it before the program goes on, unless the snapshot is to
  // be dropped. Another thread may then take over the snapshot, and must call AwaitCopies.
  void BeginLoan(Job& job);
  // Returns null if no tensor is lent, or before BeginLoan.
  SnapshotLoan* loan() const { return loan_.get(); }

  // Copies the lent tensors on the host, and waits for the asynchronous copies from the GPU. Any
  // thread may call it, and must before it reads the bytes. It fails if a collective was aborted on
  // this rank, which may have corrupted this rank's tensors or another's. So trust no rank's
  // snapshot until this has succeeded on all.
  absl::Status AwaitCopies(const Cancellation& interrupt);

  // Has this rank copy those of `names` that are lent on the host, and that only their writer has
  // copied so far. Call it after AwaitCopies. It fails if the loan has ended.
  absl::Status CopyOnEveryRank(const std::set<std::string>& names);

  // Whether a write that nothing announced has torn a copy. Call it after AwaitCopies.
  bool IsTorn() const { return loan_ && loan_->gpu() != nullptr && !loan_->gpu()->IsIntact(); }

  // Every rank calls it. It fails if a name is written twice, or if the ranks' replicated tensors
  // differ in name, dtype, shape or writer.
  absl::Status CheckAcrossRanks(Agreement& ranks) const;

 private:
  class Writer;

  struct LentOnHost {
    size_t entry = 0;
    std::span<const std::byte> bytes;
  };

  explicit Snapshot(PageBuffer& buffer) : buffer_(&buffer) {}

  absl::Status MakeRoom(Entry& entry);
  absl::Status MarkGpu(Job& job, std::span<const GpuStream> streams);

  PageBuffer* buffer_;
  size_t used_ = 0;
  uint64_t copied_bytes_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::function<absl::Status(const Cancellation&)>> gpu_waits_;

  std::vector<LentOnHost> lent_on_host_;
  std::vector<GpuLoan::Tensor> lent_on_gpu_;
  std::shared_ptr<CUstream_st> loan_stream_;
  std::vector<Watch> watches_;
  absl::Status loan_status_;
  // The job and the watchers share the loan. This pointer ends it when the snapshot is destroyed,
  // so that nothing copies into a buffer that is gone.
  std::shared_ptr<SnapshotLoan> loan_;
};

}  // namespace convoy
