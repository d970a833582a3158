// The slices of the gradients of one model's sharded blocks, from the backward passes to the
// update.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "adapters/torch/blocks/block_traffic.h"
#include "adapters/torch/gradients/autograd_sync.h"

namespace convoy {

// Every backward pass is averaged block by block, even one that only accumulates, since no rank has
// room for whole gradients. The sums follow the rules of MicroBatchWeights, over all ranks at once.
// The methods throw their errors.
class BlockGradients final : public BlockGradientSink {
 public:
  // Returns null if none of `parameters` is sliced. Otherwise it puts each such parameter's slice
  // in its place, so that the rest of the replica takes it for a small frozen one. The other
  // arguments must outlive the result.
  static std::unique_ptr<BlockGradients> Create(NamedTensors& parameters, AutogradSync& sync,
                                                const GradientSyncOptions& options);
  BlockGradients(const BlockGradients&) = delete;
  BlockGradients& operator=(const BlockGradients&) = delete;
  ~BlockGradients() override;

  const std::shared_ptr<BlockTraffic>& traffic() const { return traffic_; }
  // `index` counts all parameters of the model. Returns null for one outside the blocks.
  const SlicedParameter* At(size_t index) const { return sliced_[index].get(); }
  size_t IndexOf(const SlicedParameter& sliced) const { return index_of_.at(sliced.id); }

  void BeginPass(bool computes) override;
  void Average(const SlicedParameters& parameters) override;
  void EndPass() override { FinishAverage(); }
  // Every rank calls it, once it has made its passes. It serves the others until they have too.
  void FinishPasses();
  // Adds a mean that the loop over the parts has computed.
  void Adopt(size_t index, const at::Tensor& slice);

  void StepBegins();
  // Puts the sums into the slices' grad(), for an update.
  absl::Status MoveIntoSlices();
  void Drop();

  void Save(StateWriter& writer) const {
    sums_.Save(writer, [](const auto&) { return false; });
  }
  void Restore(StateReader& reader);

 private:
  struct Weights {
    double of_pass = 0;  // The samples of the pass on all ranks.
    double density =
        0;  // The micro-batches so far over their samples, or 0 if they are unweighted.
  };

  BlockGradients(SlicedParameters sliced, NamedTensors parameters, AutogradSync& sync,
                 const GradientSyncOptions& options);

  Weights AgreeOnWeights(double own) const;
  void Reweigh(double density);
  void FinishAverage();
  void Cover();

  const SlicedParameters sliced_;
  // The program's own tensors. One outside the blocks is replaced by a tensor that nothing uses.
  const NamedTensors parameters_;
  const std::shared_ptr<BlockTraffic> traffic_;
  std::unordered_map<size_t, size_t> index_of_;
  AutogradSync& sync_;
  const GradientSyncOptions options_;
  SlicedGradients sums_;
  std::optional<double> density_ = 0;  // That of the sums. It is unknown after a restore.

  // These describe the current pass.
  bool computes_ = false;
  double own_weight_ = 0;
  double factor_ = 1;
  // The gradients that are being averaged. On a GPU, that overlaps the next block's backward pass.
  std::vector<std::pair<size_t, at::Tensor>> under_way_;
  std::optional<BucketSync> average_;
  std::optional<OnGpu> average_stream_;  // Only this stream is made to wait for it.
};

}  // namespace convoy
