// What a job's communicator has in common with all the sub-groups that were split from it.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "collectives/groups/connector.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/mutex.h"

namespace convoy {

// Each rank has its own Family, which its engines keep alive, and which outlasts recoveries. It
// does not keep the engines alive. The methods are thread-safe, and the public fields are for the
// thread that starts the collectives.
class Family {
 public:
  // Makes `engine` the communicator of the whole job, in the place of the last generation's.
  void SetWhole(std::weak_ptr<CollectiveEngine> engine);
  void AddSubGroup(std::weak_ptr<CollectiveEngine> engine);

  // Returns the sub-groups that the program still holds, oldest first.
  std::vector<std::shared_ptr<CollectiveEngine>> SubGroups() const;

  // Calls `visit` with each engine other than `own`. It allocates nothing and holds no lock
  // meanwhile, and costs next to nothing in a job that has no sub-groups.
  void ForOthers(const CollectiveEngine& own, const auto& visit) const {
    if (!is_split_.load(std::memory_order_relaxed)) return;
    size_t next = 0;
    while (const std::shared_ptr<CollectiveEngine> engine = NextEngine(next)) {
      if (engine.get() != &own) visit(*engine);
    }
  }

  // NCCL's communicators on one GPU can deadlock unless all ranks launch their kernels in one
  // order. So the collectives on a GPU, of whichever group, take turns in the order in which the
  // program started them.
  void QueueForGpu(const Collective& collective);
  bool HasGpuTurn(const Collective& collective) const;
  void LeaveGpuQueue(const Collective& collective);

  // These two are described at CollectiveServices::SetRefusal and SetWaitMonitor.
  const char* refusal = nullptr;
  CollectiveServices::WaitMonitor wait_monitor;

  std::shared_ptr<GroupConnector> connector;  // It is null if the communicator cannot be split.
  int last_id = 0;  // The highest id of any sub-group of this rank so far.

 private:
  // Returns the first living engine from `index` on, or null, and moves `index` past it.
  std::shared_ptr<CollectiveEngine> NextEngine(size_t& index) const;

  std::atomic<bool> is_split_ = false;
  mutable Mutex mutex_;  // No other mutex is locked while this one is held.
  // The first is the whole job's.
  std::vector<std::weak_ptr<CollectiveEngine>> engines_ ABSL_GUARDED_BY(mutex_){1};
  std::vector<const Collective*> gpu_queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy
