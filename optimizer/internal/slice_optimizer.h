// One rank's part of a sharded optimizer: the update of its slices, and their optimizer state.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/internal/memory.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "optimizer/internal/gradient_clip.h"

namespace convoy {

// Updates this rank's slice of each parameter, and owns the moments of those slices. It saves the
// moments as shards, under the names that an unsharded libtorch optimizer uses. Only the thread
// that runs the steps may use it.
class SliceOptimizer final : public State {
 public:
  struct Parameter {
    std::string name;
    TensorSpec spec;  // The dtype and shape of the whole parameter. The dtype must be a float.
  };

  // `kind` selects SGD or Adam, and every later rule must be of the same kind. `place` is the GPU
  // that holds the parameters, or nullopt for the host. `job` must outlive this object.
  SliceOptimizer(Job& job, std::vector<Parameter> parameters, const UpdateRule& kind,
                 std::optional<OnGpu> place);

  // Allocates the moments that `rule` needs for parameter `index`. Update would allocate them too,
  // but by then a tensor library may have taken all of the GPU's memory.
  absl::Status Reserve(size_t index, const UpdateRule& rule);

  // Updates parameter `index`, given this rank's slices of its weights and gradient. It runs no
  // collective, but every rank must call it, even if its slices are empty. `clip` may be null.
  absl::Status Update(size_t index, const UpdateRule& rule, const Memory& weights,
                      const Memory& gradient, const GradientClip* clip);

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  struct Moment {
    std::shared_ptr<std::byte> memory;
    bool has_values = false;
  };

  struct Entry {
    Parameter parameter;
    RankSlice slice;
    int64_t steps = 0;
    // These are UpdateStep's mean, square and largest_square, in that order.
    std::array<Moment, 3> moments;
  };

  absl::Status Allocate(const Entry& entry, Moment& moment) const;
  TensorView ViewOf(const Entry& entry, const Moment& moment) const;
  std::string NameOf(const Entry& entry, size_t moment) const;

  Job& job_;
  const bool is_adam_;
  std::optional<OnGpu> place_;  // On a GPU, this has the stream that the last update used.
  std::vector<Entry> entries_;
};

}  // namespace convoy
