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
  // Adds to the last part the slice that `owner`, of `ranks`, has of each of the tensors.
  void AppendSlices(const Collective& collective, int owner, int ranks);

  Segments bytes;  // The parts, back to back.
  std::vector<size_t> sizes;
};

// The collective algorithms, over any fabric. Each element is reduced in rank order, so the result
// does not depend on the fabric or on how the data is cut. The tasks throw their errors.
class Group : public TaskOwner {
 public:
  explicit Group(std::unique_ptr<Fabric> fabric);

  int rank() const { return fabric_->rank(); }
  int size() const { return fabric_->size(); }
  // How many rounds have begun. Any thread may ask.
  uint64_t rounds() const { return rounds_.load(std::memory_order_relaxed); }
  // Sleeps until the round under way may have arrived. False at once if the fabric cannot tell.
  bool Sleep(std::chrono::nanoseconds longest) { return is_waiting_ && fabric_->Sleep(longest); }

  // Every collective starts with this: the ranks swap headers, and check that they agree. It also
  // completes a collective that IsSmall.
  Task Agree(Collective& collective);
  bool IsSmall(const Signature& signature) const;
  std::span<const Header> headers() const { return headers_; }  // Of the last Agree.

  // By rank, for a mean. Agree sets them.
  std::span<double> weights() { return weights_; }

  Task AllReduce(Collective& collective, const Segments& whole);
  // The own part goes to `out`, or if that is null, to its place.
  Task ReduceScatter(Collective& collective, const Parts& parts, std::byte* out = nullptr);
  // The own part is in its place.
  Task AllGather(const Parts& parts);
  Task Broadcast(const Segments& data, int root);
  Task BitwiseOr(const Segments& data);

 private:
  // A run of bytes in a collective's whole.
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

  // For one message to all ranks. CopyForAll puts `range` at the byte `place` of it.
  Round::Pattern PatternForAll() const;
  void CopyForAll(const Segments& whole, Range range, size_t message_bytes, size_t place);
  // Cuts the next message, of at most `message_bytes`, from each rank's part.
  void CutParts(const Parts& parts, size_t done, size_t message_bytes);
  // Sends ranges_[r] of the whole to each other rank r.
  Task Scatter(const Segments& whole, size_t message_bytes);
  // Reduces the inboxes, from `inbox_offset` on, with `own` of the whole: into `out`, or in place.
  void ReduceInboxes(Collective& collective, const Segments& whole, Range own, size_t inbox_offset,
                     std::byte* out);

  std::unique_ptr<Fabric> fabric_;
  std::atomic<uint64_t> rounds_ = 0;
  bool is_waiting_ = false;
  std::vector<Header> headers_;
  std::vector<double> weights_;
  std::vector<Range> ranges_;  // By rank, for the current round.
  std::vector<Contribution> contributions_;
};

}  // namespace convoy
