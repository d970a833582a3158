#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/session_manager/job.h"
#include "convoy/session_manager/state.h"
#include "examples/cuda/network.h"

namespace spirals {

// SGD with momentum, of which each rank keeps and updates one slice. The checkpoint has the whole,
// so a run may go on with another number of ranks.
class ShardedSgd final : public convoy::State {
 public:
  ShardedSgd(convoy::Job& job, Device& device, const Network& network, float rate)
      : job_(job), device_(device), network_(network), rate_(rate) {
    const size_t slice = network.parameters().size() / job.size();
    first_ = std::min(slice * job.rank(), network.size());
    momentum_ = device.Allocate(slice).first(std::min(slice, network.size() - first_));
  }

  void Update() {
    device_.Run(MomentumStep{rate_, network_.gradients().data() + first_, momentum_.data(),
                             network_.parameters().data() + first_},
                momentum_.size());
    device_.ShareSlices(job_.communicator(), network_.parameters());
  }

  absl::Status Save(convoy::StateWriter& writer) const override {
    writer.WriteShard("momentum", device_.View(momentum_), shard());
    return absl::OkStatus();
  }

  absl::Status Restore(convoy::StateReader& reader) override {
    reader.ReadShard("momentum", device_.View(momentum_), shard());
    return absl::OkStatus();
  }

 private:
  convoy::Shard shard() const {
    return {.global_shape = {static_cast<int64_t>(network_.size())},
            .offset = static_cast<int64_t>(first_)};
  }

  convoy::Job& job_;
  Device& device_;
  const Network& network_;
  float rate_;
  size_t first_ = 0;
  std::span<float> momentum_;
};

}  // namespace spirals
