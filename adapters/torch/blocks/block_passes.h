// Follows the forward and backward passes through a job's sharded blocks, and tells BlockTraffic
// what to gather and to average, and when.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "adapters/torch/blocks/block_traffic.h"

namespace convoy {

// The parameters that one block shards.
struct ShardedBlock {
  SlicedParameters parameters;       // It is never empty.
  std::weak_ptr<ShardedBlock> next;  // The block that was called after it the last time.
};

// Only the thread that runs the steps may use it. The methods throw their errors.
class BlockPasses : public std::enable_shared_from_this<BlockPasses> {
 public:
  // One forward pass of a block, and the range of autograd's sequence numbers that it has used.
  struct Call {
    std::shared_ptr<ShardedBlock> block;
    uint64_t first_node = 0;
    uint64_t end_node = 0;
    std::weak_ptr<ShardedBlock> previous;  // The block whose backward pass is likely to come next.
    std::vector<std::weak_ptr<torch::autograd::Node>> exits;  // The nodes behind its results.
    std::optional<OnGpu> stream;  // Autograd makes its gradients on the same one.
    bool is_due = false;          // Whether the current backward pass has yet to leave it.
    bool is_open = false;         // Whether its backward pass holds the parameters.
  };

  // What the DataParallel that trains the blocks needs to know.
  struct Trainer {
    // Called as a backward pass first reaches a block. Returns whether its gradients count.
    std::function<bool()> begins;
    std::function<bool(const SlicedParameter&)> trains;
    std::function<void()> ends;  // Called at the end of a pass whose gradients count.
  };

  explicit BlockPasses(BlockTraffic& traffic) : traffic_(traffic) {}

  void set_trainer(std::optional<Trainer> trainer) { trainer_ = std::move(trainer); }

  // The parameters are held from BeginForward until the caller releases them. EndForward hooks
  // into the graph behind `outputs`, so that a backward pass gathers them again.
  Call BeginForward(const std::shared_ptr<ShardedBlock>& block);
  void EndForward(Call call, std::span<at::Tensor* const> outputs);

  // Ends the backward pass, if one is under way. Autograd calls it too, at the end of a pass.
  void EndBackward();
  // Forgets any pass that an error has cut short, and the order of the calls so far.
  void Reset();

 private:
  void BeginPass();
  void FindDueCalls();
  void BeginBackward(const std::shared_ptr<Call>& call);
  void CloseCallsFrom(uint64_t node);
  void HandOver(const SlicedParameter* block, SlicedParameters parameters);

  BlockTraffic& traffic_;
  std::optional<Trainer> trainer_;
  std::weak_ptr<ShardedBlock> last_called_;
  std::weak_ptr<ShardedBlock> last_with_graph_;
  std::vector<std::weak_ptr<Call>> with_graphs_;  // A call lives as long as its graph.

  // These describe the backward pass that is under way.
  bool in_pass_ = false;
  bool counts_ = false;
  std::vector<std::shared_ptr<Call>> open_;
  // The grad() of each parameter before a pass that does not count.
  std::vector<std::pair<at::Tensor, at::Tensor>> set_aside_;
};

}  // namespace convoy
