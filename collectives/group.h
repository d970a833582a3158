// The algorithms for collectives on host memory, written in terms of a Fabric's rounds.

#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "collectives/collective.h"
#include "collectives/fabric.h"
#include "collectives/reduce.h"
#include "collectives/task.h"

namespace convoy {

// Memory that is cut into one part for each rank of a group.
struct Parts {
  void Clear();
  void BeginPart() { sizes.push_back(0); }
  // Appends to the last part the RankSlice of each tensor that belongs to rank `owner` of `ranks`.
  void AppendSlices(const Segments& tensors, DType dtype, int owner, int ranks);
  // Makes each rank's part its RankSlice of every tensor.
  void CutIntoSlices(const Segments& tensors, DType dtype, int ranks);

  Segments bytes;  // All the parts, concatenated in rank order.
  std::vector<size_t> sizes;
};

// Runs collectives among the ranks of one fabric. Each element is reduced in rank order, so the
// result is deterministic: it does not depend on the fabric or on how the data is split. The tasks
// report errors by throwing.
class Group : public TaskOwner {
 public:
  explicit Group(std::unique_ptr<Fabric> fabric);

  int rank() const { return fabric_->rank(); }
  int size() const { return fabric_->size(); }
  // Returns how many rounds have begun. Any thread may call it.
  uint64_t rounds() const { return rounds_.load(std::memory_order_relaxed); }
  // Sleeps until the current round may have arrived. Returns false at once if no round is under
  // way, or if the fabric has no way to wake a sleeper.
  bool Sleep(std::chrono::nanoseconds longest) { return is_waiting_ && fabric_->Sleep(longest); }

  // Every collective starts with this task, in which the ranks exchange headers and check that they
  // agree. If IsSmall holds for the collective, this task also completes it.
  Task Agree(Collective& collective, const Members& members);
  bool IsSmall(const Signature& signature) const;
  // Returns every rank's header from the last call of Agree.
  std::span<const Header> headers() const { return headers_; }

  // Returns each rank's weight in a mean. Agree sets the weights.
  std::span<double> weights() { return weights_; }

  Task AllReduce(Collective& collective, const Segments& whole);
  // Writes this rank's reduced part to `out`, or in place if `out` is null.
  Task ReduceScatter(Collective& collective, const Parts& parts, std::byte* out = nullptr);
  // Fills in the other ranks' parts. This rank's part must already be in its place.
  Task AllGather(const Parts& parts);
  Task Broadcast(const Segments& data, int root);
  Task BitwiseOr(const Segments& data);
  Task FinishPartTree(const Collective& collective);  // It is in parts/on_host.cc.

 private:
  // A range of bytes within a collective's data.
  struct Range {
    size_t offset = 0;
    size_t length = 0;
  };

  Task Exchange(Round round);
  bool CombinesHeaders() const;
  void PostHeader(const Collective& collective, size_t data_offset);
  bool AllHeadersAre(const Header& own);
  void FinishSmall(Collective& collective, size_t inbox_offset);
  void OrInboxes(const Segments& data, Range range, size_t inbox_offset);

  // These two send one message to all ranks, in the pattern that the fabric prefers. CopyForAll
  // copies `range` of `whole` to the byte offset `place` in that message.
  Round::Pattern PatternForAll() const;
  void CopyForAll(const Segments& whole, Range range, size_t message_bytes, size_t place);
  // Sets ranges_ to the next chunk of each rank's part, which begins `done` bytes into the part and
  // has at most `message_bytes`.
  void CutParts(const Parts& parts, size_t done, size_t message_bytes);
  // Sends the range ranges_[r] of `whole` to each other rank r.
  Task Scatter(const Segments& whole, size_t message_bytes);
  // Reduces the range `own` of `whole` with the data at `inbox_offset` in each inbox. Writes the
  // result to `out`, or in place if `out` is null.
  void ReduceInboxes(Collective& collective, const Segments& whole, Range own, size_t inbox_offset,
                     std::byte* out);

  std::unique_ptr<Fabric> fabric_;
  std::atomic<uint64_t> rounds_ = 0;
  bool is_waiting_ = false;
  std::vector<Header> headers_;
  std::vector<double> weights_;
  std::vector<Range> ranges_;  // Each rank's range in the current round.
  std::vector<Contribution> contributions_;

  // FinishPartTree keeps these for their memory: this rank's blocks, room for a chunk of every
  // rank's, and where each block's present value is.
  std::vector<Parts> blocks_;
  std::vector<std::byte> block_room_;
  std::vector<const std::byte*> block_values_;
};

}  // namespace convoy
