#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "collectives/groups/connector.h"
#include "collectives/internal/world.h"
#include "collectives/shared_memory_fabric.h"
#include "core/internal/mutex.h"
#include "core/internal/this_host.h"

namespace convoy {
namespace {

// Owns the memory that the ranks' threads share.
class Hub {
 public:
  // Returns one region for each of `ranks` ranks. Callers that pass the same `lane` and `group` get
  // the same regions.
  std::vector<std::byte*> Regions(int lane, int group, int ranks) {
    const MutexLock lock(mutex_);
    std::vector<std::byte>& memory = memory_[{lane, group}];
    memory.resize(ranks * SharedRegionBytes(ranks));
    std::vector<std::byte*> regions(ranks);
    for (int r = 0; r < ranks; ++r) regions[r] = &memory[r * SharedRegionBytes(ranks)];
    return regions;
  }

  // Returns the memory of a sub-group's fabric. Each member calls this once, and from then on they
  // alone own it.
  std::shared_ptr<std::byte> TakeBlock(int lane, const Circle& circle) {
    const auto ranks = static_cast<int>(circle.job_ranks.size());
    const std::tuple key(lane, circle.channel, circle.job_ranks.front());
    const MutexLock lock(mutex_);
    Block& block = blocks_[key];
    if (!block.bytes)
      block.bytes = std::make_shared<std::vector<std::byte>>(SharedBlockBytes(ranks));
    std::shared_ptr<std::byte> start(block.bytes, block.bytes->data());
    if (++block.takers == ranks) blocks_.erase(key);
    return start;
  }

 private:
  struct Block {
    std::shared_ptr<std::vector<std::byte>> bytes;
    int takers = 0;
  };

  Mutex mutex_;
  std::map<std::tuple<int, int, int>, Block> blocks_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<int, int>, std::vector<std::byte>> memory_ ABSL_GUARDED_BY(mutex_);
};

class ThreadConnector final : public GroupConnector {
 public:
  ThreadConnector(std::shared_ptr<Hub> hub, int lane, int ranks_per_host)
      : hub_(std::move(hub)), lane_(lane), ranks_per_host_(ranks_per_host) {}

  int HostOf(int job_rank) const override { return job_rank / ranks_per_host_; }
  int last_channel() const override { return std::numeric_limits<int>::max(); }

  // Threads find their memory at the hub, without a ticket.
  Offer OfferMemory(const Circle& /*circle*/) override { return {}; }
  std::unique_ptr<Fabric> JoinByMemory(const Circle& circle,
                                       const std::string& /*ticket*/) override {
    return JoinByMessages(circle);
  }

  std::unique_ptr<Fabric> JoinByMessages(const Circle& circle) override {
    return MakeSharedMemoryFabric(circle.rank, static_cast<int>(circle.job_ranks.size()),
                                  hub_->TakeBlock(lane_, circle));
  }
  absl::string_view messages_name() const override { return "shared memory"; }

 private:
  const std::shared_ptr<Hub> hub_;
  const int lane_;
  const int ranks_per_host_;
};

class ThreadWorld final : public World {
 public:
  ThreadWorld(std::shared_ptr<Hub> hub, int rank, int size, int ranks_per_host, ControlEnds control)
      : hub_(std::move(hub)),
        control_(std::move(control)),
        ranks_per_host_(ranks_per_host),
        host_index_(rank / ranks_per_host),
        hosts_((size + ranks_per_host - 1) / ranks_per_host),
        placement_{.rank = rank,
                   .size = size,
                   .local_rank = rank % ranks_per_host,
                   .local_size = std::min(ranks_per_host, size - (host_index_ * ranks_per_host)),
                   .host = HostName(),
                   .own_cores = AllowedCores(),
                   .host_cores = AllowedCores()} {}

  const Placement& placement() const override { return placement_; }
  absl::StatusOr<ControlEnds> OpenControl() override { return std::move(control_); }
  Connection ConnectFabrics() override {
    return {.training = MakeFabrics(),
            .background = MakeFabrics(),
            .groups = std::make_shared<ThreadConnector>(hub_, lanes_++, ranks_per_host_)};
  }
  void Leave(bool /*together*/) override {}

 private:
  static constexpr int kAll = -1;
  static constexpr int kFirstRail = -2;  // Rail r has the group number kFirstRail - r.

  Fabrics MakeFabrics() {
    const int lane = lanes_++;
    const auto join = [&](int group, int rank, int ranks) {
      return MakeSharedMemoryFabric(rank, hub_->Regions(lane, group, ranks));
    };
    Fabrics fabrics{.transport = "shared memory",
                    .all = join(kAll, placement_.rank, placement_.size)};
    fabrics.has_own_core = placement_.size <= placement_.host_cores;
    if (hosts_ > 1 && hosts_ < placement_.size) {
      fabrics.host = join(host_index_, placement_.local_rank, placement_.local_size);
      fabrics.ranks.resize(hosts_);
      for (int r = 0; r < placement_.size; ++r) fabrics.ranks[r / ranks_per_host_].push_back(r);
      if (placement_.local_rank < CountRails(fabrics.ranks)) {
        fabrics.rail = join(kFirstRail - placement_.local_rank, host_index_, hosts_);
      }
    }
    return fabrics;
  }

  const std::shared_ptr<Hub> hub_;
  ControlEnds control_;
  const int ranks_per_host_;
  const int host_index_;
  const int hosts_;
  const Placement placement_;
  int lanes_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<World>> MakeThreadWorlds(int size, int ranks_per_host) {
  const auto hub = std::make_shared<Hub>();
  std::vector<ControlEnds> controls(size);
  controls.front().hub = std::make_unique<ControlHub>();
  for (ControlEnds& control : controls) {
    auto [near, far] = Link::MakePair();
    control.links.push_back(std::move(near));
    controls.front().hub->Add(std::move(far));
  }
  std::vector<std::unique_ptr<World>> worlds(size);
  for (int rank = 0; rank < size; ++rank) {
    worlds[rank] = std::make_unique<ThreadWorld>(
        hub, rank, size, ranks_per_host > 0 ? ranks_per_host : size, std::move(controls[rank]));
  }
  return worlds;
}

}  // namespace convoy
