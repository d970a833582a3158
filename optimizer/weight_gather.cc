#include "optimizer/internal/weight_gather.h"

#include "collectives/internal/collective_services.h"

namespace convoy {

void WeightGather::Start(Communicator& ranks, std::span<const Memory> weights) {
  groups_.clear();
  for (size_t begin = 0, end = 0; begin < weights.size(); begin = end) {
    size_t bytes = 0;
    do {
      bytes += weights[end++].bytes.size();
    } while (end < weights.size() && weights[end].dtype == weights[begin].dtype &&
             bytes < group_bytes_);
    groups_.push_back(
        {end, ranks.services().GatherForUpdate(weights.subspan(begin, end - begin), "weights")});
  }
}

absl::Status WeightGather::AwaitAll() {
  absl::Status status;
  for (Group& group : groups_) status.Update(group.work.Wait());
  groups_.clear();
  return status;
}

}  // namespace convoy
