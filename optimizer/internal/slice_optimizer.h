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
#include "optimizer/internal/fused_update.h"

namespace convoy {

// Updates this rank's slice of each parameter, and owns the moments of those slices. It saves the
// moments as shards, under the names that an unsharded libtorch optimizer uses. Only the thread
// that runs the steps may use it.
class SliceOptimizer final : public State {
 public:
  struct Parameter {
    std::string name;
    TensorSpec spec;  // The dtype and shape of the whole parameter. The dtype must be a float.
    // The moments of the rule are allocated in advance, all in one flat buffer. Any others are
    // allocated when they are needed, but by then a tensor library may have taken the GPU's memory.
    std::optional<UpdateRule> rule;
  };

  // `kind` selects SGD or Adam, and every later rule must be of the same kind. `job` must outlive
  // the result.
  static absl::StatusOr<std::shared_ptr<SliceOptimizer>> Create(
      Job& job, const std::vector<Parameter>& parameters, const UpdateRule& kind,
      std::shared_ptr<Kernels> kernels, std::shared_ptr<const GradientCheck> check);

  // These are FusedUpdate's, except that Begin waits for a save that has borrowed tensors, and
  // that Add fills in the target's number and moments. They run no collective, but every rank must
  // make the same calls, even for slices that are empty.
  absl::Status Begin(bool unscales = true);
  absl::Status Add(const UpdateRule& rule, FusedUpdate::Target target);
  absl::Status End() { return update_.End(); }

  absl::Status Save(StateWriter& writer) const override;
  absl::Status Restore(StateReader& reader) override;

 private:
  struct Moment {
    std::shared_ptr<std::byte> memory;
    bool has_values = false;
  };
  struct Entry {
    DType moment_type() const { return MomentTypeOf(spec.dtype); }
    size_t moment_bytes() const { return slice.count * DTypeBits(moment_type()) / 8; }
    Shard shard() const { return {spec.shape, static_cast<int64_t>(slice.first)}; }

    std::string name;
    TensorSpec spec;
    RankSlice slice;
    int64_t steps = 0;  // How many updates have used the moments.
    std::array<Moment, 3> moments;
  };

  SliceOptimizer(Job& job, size_t parameters, bool is_adam, std::shared_ptr<Kernels> kernels,
                 std::shared_ptr<const GradientCheck> check);

  absl::Status Allocate(const Entry& entry, Moment& moment) const;
  void TakeBack(size_t index);
  absl::Status RestoreMoment(StateReader& reader, Entry& entry, size_t moment) const;
  TensorView ViewOf(const Entry& entry, const Moment& moment) const;
  std::string NameOf(const Entry& entry, size_t moment) const;

  Job& job_;
  const bool is_adam_;
  const std::shared_ptr<Kernels> kernels_;
  std::vector<Entry> entries_;
  mutable FusedUpdate update_;  // It is mutable because Save settles it.
};

}  // namespace convoy
