// Autograd runs its nodes in the reverse order of their creation. So when the backward pass reaches
// an output of one call, it has finished every call that began after that one had ended.
#include "adapters/torch/blocks/block_passes.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "adapters/torch/cuda.h"

namespace convoy {
namespace {

class BeforeNode final : public torch::autograd::FunctionPreHook {
 public:
  explicit BeforeNode(std::function<void()> call) : call_(std::move(call)) {}

  torch::autograd::variable_list operator()(const torch::autograd::variable_list& in) override {
    call_();
    return in;
  }

 private:
  std::function<void()> call_;
};

SlicedParameters ParametersOf(const std::weak_ptr<ShardedBlock>& block) {
  const std::shared_ptr<ShardedBlock> known = block.lock();
  return known ? known->parameters : SlicedParameters();
}

// It is false for torch::autograd::grad, which returns its gradients.
bool PassAccumulates() {
  const auto& chosen = *torch::autograd::get_current_graph_task_exec_info();
  return chosen.empty() || std::ranges::any_of(chosen, [](const auto& entry) {
           return entry.second.needed_ &&
                  dynamic_cast<torch::autograd::AccumulateGrad*>(entry.first) != nullptr;
         });
}

void MarkAsDue(BlockPasses::Call& call) {
  if (std::exchange(call.is_due, true)) return;
  for (const auto& sliced : call.block->parameters) ++sliced->calls_to_go;
}

}  // namespace

BlockPasses::Call BlockPasses::BeginForward(const std::shared_ptr<ShardedBlock>& block) {
  if (const auto last = std::exchange(last_called_, block).lock()) last->next = block;
  traffic_.Gather(BlockTraffic::Action::kForward, block->parameters, ParametersOf(block->next));
  return {.block = block, .first_node = at::sequence_number::peek()};
}

void BlockPasses::EndForward(Call call, std::span<at::Tensor* const> outputs) {
  call.end_node = at::sequence_number::peek();
  call.previous = last_with_graph_;
  call.stream = PlaceOf(call.block->parameters.front()->slice().device());
  const auto shared = std::make_shared<Call>(std::move(call));
  const auto hook = [&](const at::TensorBase& tensor) {
    const auto& node = tensor.grad_fn();
    if (!node || node->sequence_nr() < shared->first_node) return;
    node->add_pre_hook(std::make_unique<BeforeNode>(
        [self = shared_from_this(), shared] { self->BeginBackward(shared); }));
    shared->exits.emplace_back(node);
  };
  for (const at::Tensor* output : outputs) {
    if (!output->defined()) continue;
    hook(*output);
    // If the program writes to a view in place, its node is replaced by one after its base's.
    if (output->is_view()) hook(output->_base());
  }
  if (shared->exits.empty()) return;
  last_with_graph_ = shared->block;
  std::erase_if(with_graphs_, [](const auto& known) { return known.expired(); });
  with_graphs_.push_back(shared);
}

// If a call that the pass never reaches were counted, its block's whole gradients would stay until
// the end of the pass.
void BlockPasses::FindDueCalls() {
  const auto& nodes = *torch::autograd::get_current_graph_task_nodes_in_graph();
  const auto is_in_pass = [&](const auto& exit) { return nodes.contains(exit.lock().get()); };
  for (const auto& known : with_graphs_) {
    const std::shared_ptr<Call> call = known.lock();
    if (!call) continue;
    call->is_due = false;
    if (std::ranges::any_of(call->exits, is_in_pass)) MarkAsDue(*call);
  }
}

void BlockPasses::BeginPass() {
  in_pass_ = true;
  FindDueCalls();
  torch::autograd::Engine::get_default_engine().queue_callback(
      [self = shared_from_this()] { self->EndBackward(); });
  counts_ = trainer_ && PassAccumulates() && trainer_->begins();
  if (counts_) return traffic_.BeginPass();
  for (const auto& sliced : traffic_.parameters()) {
    const at::Tensor& parameter = sliced->parameter();
    set_aside_.emplace_back(parameter, std::exchange(parameter.mutable_grad(), {}));
  }
}

void BlockPasses::BeginBackward(const std::shared_ptr<Call>& call) {
  if (call->is_open) return;
  if (!in_pass_) BeginPass();
  MarkAsDue(*call);  // The pass's own list of nodes may lack its root.
  CloseCallsFrom(call->end_node);
  traffic_.Gather(BlockTraffic::Action::kBackward, call->block->parameters,
                  ParametersOf(call->previous));
  call->is_open = true;
  open_.push_back(call);
}

void BlockPasses::CloseCallsFrom(uint64_t node) {
  for (const std::shared_ptr<Call>& call : std::vector(open_)) {
    if (call->first_node < node) continue;
    std::erase(open_, call);
    call->is_open = call->is_due = false;
    // A parameter's gradient is complete only when its earliest call has ended.
    SlicedParameters complete;
    for (const auto& sliced : call->block->parameters) {
      sliced->Release();
      TakeOverFromStream(call->stream, sliced->parameter().grad());
      if (--sliced->calls_to_go == 0) complete.push_back(sliced);
    }
    HandOver(call->block->parameters.front().get(), std::move(complete));
  }
}

void BlockPasses::HandOver(const SlicedParameter* block, SlicedParameters parameters) {
  std::erase_if(parameters, [&](const auto& sliced) {
    at::Tensor& gradient = sliced->parameter().mutable_grad();
    if (!counts_ || !trainer_->trains(*sliced)) gradient.reset();
    return !gradient.defined();
  });
  if (counts_) traffic_.Average(block, parameters);
}

void BlockPasses::EndBackward() {
  if (!in_pass_) return;
  const absl::Cleanup reset = [this] { Reset(); };
  CloseCallsFrom(0);
  // What is left has come late, as through a view that was made before its block was called.
  HandOver(nullptr, traffic_.parameters());
  if (counts_) trainer_->ends();
}

void BlockPasses::Reset() {
  for (const std::shared_ptr<Call>& call : std::exchange(open_, {})) {
    call->is_open = false;
    for (const auto& sliced : call->block->parameters) sliced->Release();
  }
  for (auto& [parameter, gradient] : set_aside_) parameter.mutable_grad() = std::move(gradient);
  set_aside_.clear();
  for (const auto& sliced : traffic_.parameters()) sliced->calls_to_go = 0;
  last_called_.reset();
  last_with_graph_.reset();
  in_pass_ = counts_ = false;
}

}  // namespace convoy
