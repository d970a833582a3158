// Blocks, with which a model may be larger than a device. A block wraps one layer and is called in
// its place. It shards the layer's parameters over the ranks, or recomputes its activations, or
// both:
//
//   layers->push_back(convoy::Block(job, TransformerLayer(width), {.recompute = true}));
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/pimpl.h>

#include <cstddef>
#include <memory>
#include <utility>

#include "convoy/session_manager/job.h"
#include "convoy/torch/block_options.h"
#include "convoy/torch/detail/block_module.h"

namespace convoy {

// The module behind a Block. It has the wrapped module's parameters, buffers and children, under
// the same names.
template <typename Wrapped>
class BlockImpl final : public detail::BlockBase<Wrapped>::type {
 public:
  // Block's constructors call it.
  BlockImpl(Job& job, std::shared_ptr<Wrapped> module, const BlockOptions& options)
      : detail::BlockBase<Wrapped>::type(job, std::move(module), options) {}
};

// Wraps a module, and is used like any holder of a module: register it, put it into a Sequential,
// or call it with the module's arguments. The module may return a tensor, or a tuple, a container
// or a plain struct of tensors. Every tensor through which gradients flow must be among them.
//
// With BlockOptions::shard, each rank keeps only a slice of each parameter, and of its gradient and
// moments. The ranks gather the whole parameters for each forward and backward pass of the block,
// and the next block's meanwhile. So every rank constructs the same blocks in the same order, and
// calls them in the same order, on the thread that runs the steps. In a step or an evaluation, a
// rank may make fewer passes than the others. The job must outlive every call.
//
// Between calls, a parameter keeps its shape, but has no values. Reading it throws an error that
// names it. All ranks may together write to it in place, as an initialization does, and then get
// the chief's result. To use a parameter in two blocks, register it in both modules before wrapping
// either. A block may hold other blocks, and then shards what they do not.
//
// Give the model to one DataParallel, with libtorch's SGD, Adam or AdamW. Its optimizer is then
// sharded, and checkpoints are the same as without blocks.
template <typename Wrapped>
class Block : public torch::nn::ModuleHolder<BlockImpl<Wrapped>> {
 public:
  // Every rank calls it. It gives all ranks their slices of the chief's parameters, and throws its
  // errors.
  Block(Job& job, std::shared_ptr<Wrapped> module, const BlockOptions& options = {})
      : torch::nn::ModuleHolder<BlockImpl<Wrapped>>(
            std::make_shared<BlockImpl<Wrapped>>(job, std::move(module), options)) {}
  // Does the same for the holder of a module, such as torch::nn::Linear.
  Block(Job& job, const torch::nn::ModuleHolder<Wrapped>& module, const BlockOptions& options = {})
      : Block(job, module.ptr(), options) {}
  // Refers to an existing block, as `register_module` returns it.
  Block(std::shared_ptr<BlockImpl<Wrapped>> block)  // NOLINT(google-explicit-constructor)
      : torch::nn::ModuleHolder<BlockImpl<Wrapped>>(std::move(block)) {}
  // Makes an empty block, for a member that is assigned later.
  Block(std::nullptr_t)  // NOLINT(google-explicit-constructor)
      : torch::nn::ModuleHolder<BlockImpl<Wrapped>>(nullptr) {}

  // Calls the module's `forward`.
  template <typename... Arguments>
  auto operator()(Arguments&&... arguments) {
    return Call([](Wrapped& module, auto&... passed) { return module.forward(passed...); },
                std::forward<Arguments>(arguments)...);
  }

  // Calls `function(module, arguments...)` as it would `forward`, for any other use of the module's
  // parameters. If the block recomputes, it keeps a copy of the function and of each argument for
  // the backward pass, so pass tensors as arguments, and capture nothing that ends before then.
  template <typename Function, typename... Arguments>
  auto Call(Function function, Arguments&&... arguments) {
    return this->get()->Call(std::move(function), std::forward<Arguments>(arguments)...);
  }

  // The wrapped module.
  Wrapped& module() const { return this->get()->module(); }
};

}  // namespace convoy
