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

// Updates this rank's slice of each parameter, and keeps the moments of those slices. It saves them
// as shards, under the names that a whole libtorch optimizer's have. For the thread that makes the
// steps.
class SliceOptimizer final : public State {
 public:
  struct Parameter {
    std::string name;
    TensorSpec spec;  // Of the whole, and of floats.
  };

  // All rules will be of the kind of `kind`. `place` is where the parameters lie.
  SliceOptimizer(Job& job, std::vector<Parameter> parameters, const UpdateRule& kind,
                 std::optional<OnGpu> place);

  // Makes room for the moments that `rule` needs. Update would, but by then an engine may have
  // taken all of a GPU's memory.
  absl::Status Reserve(size_t index, const UpdateRule& rule);

  // Takes this rank's slices, and involves no other. Every rank calls it, even with empty ones.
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
    std::array<Moment, 3> moments;  // In UpdateStep's order.
  };

  absl::Status Allocate(const Entry& entry, Moment& moment) const;
  TensorView ViewOf(const Entry& entry, const Moment& moment) const;
  std::string NameOf(const Entry& entry, size_t moment) const;

  Job& job_;
  const bool is_adam_;
  std::optional<OnGpu> place_;  // With the stream of the last update.
  std::vector<Entry> entries_;
};

}  // namespace convoy
