#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "collectives/mailbox.h"
#include "collectives/shared_memory_fabric.h"
#include "collectives/world.h"

namespace convoy {
namespace {

// What the ranks share.
class Hub {
 public:
  explicit Hub(int size) : mailboxes_(size) {}

  Mailbox& mailbox(int rank) { return mailboxes_[rank]; }

  // The ranks that give the same `lane` and `group` get the same regions.
  std::vector<std::byte*> Regions(int lane, int group, int ranks) {
    const std::scoped_lock lock(mutex_);
    std::vector<std::byte>& memory = memory_[{lane, group}];
    memory.resize(ranks * SharedRegionBytes(ranks));
    std::vector<std::byte*> regions(ranks);
    for (int r = 0; r < ranks; ++r) regions[r] = &memory[r * SharedRegionBytes(ranks)];
    return regions;
  }

 private:
  std::vector<Mailbox> mailboxes_;
  std::mutex mutex_;
  std::map<std::pair<int, int>, std::vector<std::byte>> memory_;
};

class ThreadWorld final : public World, ControlChannel {
 public:
  ThreadWorld(std::shared_ptr<Hub> hub, int rank, int size, int ranks_per_host)
      : hub_(std::move(hub)),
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
  ControlChannel& control() override { return *this; }
  bool rank_is_process() const override { return false; }
  Connection Connect() override { return {.training = MakeFabrics(), .background = MakeFabrics()}; }
  void Leave(bool /*together*/) override {}

 private:
  static constexpr int kAll = -1;
  static constexpr int kLeaders = -2;

  void Send(int to, std::string message) override { hub_->mailbox(to).Put(std::move(message)); }

  std::optional<std::string> Receive(absl::Duration timeout) override {
    return hub_->mailbox(placement_.rank).Take(timeout);
  }

  Fabrics MakeFabrics() {
    const int lane = lanes_++;
    const auto join = [&](int group, int rank, int ranks) {
      return MakeSharedMemoryFabric(rank, hub_->Regions(lane, group, ranks));
    };
    Fabrics fabrics{.transport = "shared memory",
                    .all = join(kAll, placement_.rank, placement_.size)};
    if (hosts_ > 1 && hosts_ < placement_.size) {
      fabrics.host = join(host_index_, placement_.local_rank, placement_.local_size);
      if (placement_.local_rank == 0) fabrics.leaders = join(kLeaders, host_index_, hosts_);
    }
    return fabrics;
  }

  const std::shared_ptr<Hub> hub_;
  const int host_index_;
  const int hosts_;
  const Placement placement_;
  int lanes_ = 0;
};

}  // namespace

std::vector<std::unique_ptr<World>> MakeThreadWorlds(int size, int ranks_per_host) {
  const auto hub = std::make_shared<Hub>(size);
  std::vector<std::unique_ptr<World>> worlds(size);
  for (int rank = 0; rank < size; ++rank) {
    worlds[rank] =
        std::make_unique<ThreadWorld>(hub, rank, size, ranks_per_host > 0 ? ranks_per_host : size);
  }
  return worlds;
}

}  // namespace convoy
