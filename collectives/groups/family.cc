#include "collectives/groups/family.h"

#include <algorithm>
#include <utility>

namespace convoy {

void Family::SetWhole(std::weak_ptr<CollectiveEngine> engine) {
  const MutexLock lock(mutex_);
  engines_.front() = std::move(engine);
}

void Family::AddSubGroup(std::weak_ptr<CollectiveEngine> engine) {
  const MutexLock lock(mutex_);
  const auto is_gone = [](const auto& known) { return known.expired(); };
  engines_.erase(std::remove_if(engines_.begin() + 1, engines_.end(), is_gone), engines_.end());
  engines_.push_back(std::move(engine));
  is_split_ = true;
}

std::vector<std::shared_ptr<CollectiveEngine>> Family::SubGroups() const {
  std::vector<std::shared_ptr<CollectiveEngine>> groups;
  size_t next = 1;
  while (auto engine = NextEngine(next)) groups.push_back(std::move(engine));
  return groups;
}

std::shared_ptr<CollectiveEngine> Family::NextEngine(size_t& index) const {
  const MutexLock lock(mutex_);
  while (index < engines_.size()) {
    if (auto engine = engines_[index++].lock()) return engine;
  }
  return nullptr;
}

void Family::QueueForGpu(const Collective& collective) {
  const MutexLock lock(mutex_);
  gpu_queue_.push_back(&collective);
}

bool Family::HasGpuTurn(const Collective& collective) const {
  const MutexLock lock(mutex_);
  return gpu_queue_.front() == &collective;
}

void Family::LeaveGpuQueue(const Collective& collective) {
  const MutexLock lock(mutex_);
  std::erase(gpu_queue_, &collective);
}

}  // namespace convoy
