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

// The collective algorithms, over any fabric. Each element is reduced in rank order, so the result
// does not depend on the fabric or on how the data is cut. The tasks throw their errors.
class Group {
 public:
  explicit Group(std::unique_ptr<Fabric> fabric);

  int rank() const { return fabric_->rank(); }
  int size() const { return fabric_->size(); }
  // How many rounds have begun. Any thread may ask.
  uint64_t rounds() const { return rounds_.load(std::memory_order_relaxed); }

  // Every collective starts with this: the ranks swap headers, and check that they agree.
  Task Agree(Header header, const Collective& collective);

  // Whether the data of this all-reduce is small enough to travel with the headers.
  bool RidesWithHeader(const Signature& signature) const;
  // These two are of the last Agree.
  std::span<const Header> headers() const { return headers_; }
  double total_weight() const;

  Task AllReduce(Collective& collective);
  Task ReduceScatter(const Collective& collective);
  Task AllGather(const Collective& collective);
  Task Broadcast(const Segments& data, int root);

 private:
  // A run of bytes in a collective's whole.
  struct Range {
    size_t offset = 0;
    size_t length = 0;
  };

  Task Exchange(Round round);
  size_t LongestMessage() const;
  // Cuts the next message, of at most `message_bytes`, from each rank's part.
  void CutParts(size_t done, size_t message_bytes);
  size_t LongestPart() const;
  // Sends ranges_[r] of the whole to each other rank r.
  Task Scatter(const Segments& whole, size_t message_bytes);
  // Reduces the inboxes, from `inbox_offset` on, with `own` of the whole.
  void ReduceInboxes(const Collective& collective, Range own, size_t inbox_offset, std::byte* out);

  std::unique_ptr<Fabric> fabric_;
  std::atomic<uint64_t> rounds_ = 0;
  std::vector<Header> headers_;
  std::vector<Range> ranges_;  // By rank, for the current round.
  std::vector<Contribution> contributions_;
};

}  // namespace convoy
