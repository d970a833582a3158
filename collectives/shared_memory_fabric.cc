#include "collectives/shared_memory_fabric.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

namespace convoy {
namespace {

// Two cache lines, since processors fetch them in pairs.
constexpr size_t kLine = 128;

// Small enough that a round's data is still in the L2 cache when it is used again.
size_t OutboxBytes(int ranks) { return std::max<size_t>(256 << 10, ranks * size_t{16 << 10}); }

// A rank's region holds the number of rounds that it has posted, and two outboxes used in turn.
// Peers read straight from those. Two are enough: a rank writes for round n + 2 only when n + 1 has
// arrived, and a peer posts n + 1 only when it has finished reading n.
class SharedMemoryFabric final : public Fabric {
 public:
  SharedMemoryFabric(int rank, std::vector<std::byte*> regions)
      : rank_(rank), regions_(std::move(regions)), capacity_(OutboxBytes(size())) {
    for (std::byte*& region : regions_) region += -reinterpret_cast<uintptr_t>(region) % kLine;
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(regions_.size()); }
  size_t capacity() const override { return capacity_; }
  size_t cheap_message_bytes() const override { return 8 << 10; }

  std::byte* outbox() override { return Outbox(rank_, rounds_ + 1); }

  void Post(const Round& round) override {
    inbox_offset_ = round.pattern == Round::Pattern::kAllToAll ? rank_ * round.message_bytes : 0;
    awaited_rank_ = 0;
    PostedRounds(rank_).store(++rounds_, std::memory_order_release);
  }

  absl::StatusOr<bool> Arrived() override {
    while (awaited_rank_ < size() &&
           PostedRounds(awaited_rank_).load(std::memory_order_acquire) >= rounds_) {
      ++awaited_rank_;
    }
    return awaited_rank_ == size();
  }

  const std::byte* inbox(int from) const override { return Outbox(from, rounds_) + inbox_offset_; }

 private:
  static_assert(std::atomic_ref<uint64_t>::is_always_lock_free, "needed between processes");

  std::atomic_ref<uint64_t> PostedRounds(int rank) const {
    return std::atomic_ref(*reinterpret_cast<uint64_t*>(regions_[rank]));
  }
  std::byte* Outbox(int rank, uint64_t round) const {
    return regions_[rank] + kLine + ((round % 2) * capacity_);
  }

  const int rank_;
  std::vector<std::byte*> regions_;
  const size_t capacity_;
  uint64_t rounds_ = 0;
  size_t inbox_offset_ = 0;
  int awaited_rank_ = 0;
};

}  // namespace

size_t SharedRegionBytes(int ranks) { return (2 * kLine) + (2 * OutboxBytes(ranks)); }

std::unique_ptr<Fabric> MakeSharedMemoryFabric(int rank, std::vector<std::byte*> regions) {
  return std::make_unique<SharedMemoryFabric>(rank, std::move(regions));
}

}  // namespace convoy
