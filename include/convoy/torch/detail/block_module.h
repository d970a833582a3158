// The implementation of convoy::Block, as far as it depends on the wrapped module's type. It is not
// part of the API.
#pragma once

#include <torch/nn/module.h>

#include <functional>
#include <memory>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "convoy/session_manager/job.h"
#include "convoy/torch/block_options.h"
#include "convoy/torch/detail/for_each_tensor.h"

namespace convoy::detail {

// One forward pass of a block. The parameters are gathered while it lives.
class BlockCall {
 public:
  virtual ~BlockCall() = default;

  // Call it for each tensor among the arguments, which it may convert.
  virtual void Take(at::Tensor& input) = 0;
  virtual bool recomputes() const = 0;
  // Call it before Record, for each tensor that the repeated pass will read again.
  virtual void Watch(const at::Tensor& input) = 0;
  // `again` repeats the pass. It is null if an argument cannot be kept.
  virtual void Record(std::function<void()> again) = 0;
  // Call it with all tensors of the result, which it may replace.
  virtual void Finish(const std::vector<at::Tensor*>& outputs) = 0;
};

// A copy of a view such as torch::TensorList would outlive the tensors that it points to.
template <typename T>
concept CanBeKept =
    std::is_copy_constructible_v<T> &&
    !(std::is_trivially_destructible_v<T> && std::ranges::range<T> && !HoldsNoTensor<T>);

class BlockModule : public torch::nn::Module {
 public:
  struct State;

  BlockModule(Job& job, std::shared_ptr<torch::nn::Module> module, const BlockOptions& options);

  bool is_sharded() const;

  void train(bool on = true) override;
  bool is_training() const noexcept override;
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Dtype dtype, bool non_blocking = false) override;
  void to(torch::Device device, bool non_blocking = false) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 protected:
  std::unique_ptr<BlockCall> BeginCall();

 private:
  std::shared_ptr<State> state_;
};

template <typename Wrapped>
class TypedBlock : public BlockModule {
 public:
  TypedBlock(Job& job, std::shared_ptr<Wrapped> module, const BlockOptions& options)
      : BlockModule(job, module, options), module_(std::move(module)) {}

  Wrapped& module() const { return *module_; }

  template <typename Function, typename... Arguments>
  auto Call(Function function, Arguments&&... arguments) {
    const std::unique_ptr<BlockCall> call = BeginCall();
    std::tuple<Passed<Arguments>...> passed(arguments...);
    std::apply([&](auto&... each) { (Take(*call, each), ...); }, passed);
    const auto run = [module = module_, function](auto& tuple) {
      return std::apply([&](auto&... each) { return function(*module, each...); }, tuple);
    };
    if (call->recomputes()) {
      if constexpr ((CanBeKept<std::decay_t<Arguments>> && ...)) {
        std::tuple<std::decay_t<Arguments>...> kept(passed);
        ForEachVisibleTensor(kept, [&](const at::Tensor& input) { call->Watch(input); });
        call->Record([run, kept = std::move(kept)] {
          auto copy = kept;
          run(copy);
        });
      } else {
        call->Record(nullptr);
      }
    }
    auto result = run(passed);
    std::vector<at::Tensor*> outputs;
    ForEachTensor(result, [&](at::Tensor& tensor) { outputs.push_back(&tensor); });
    call->Finish(outputs);
    return result;
  }

 private:
  // A tensor is passed on as a new handle, which may then be converted, and all else as it is.
  template <typename Argument>
  using Passed = std::conditional_t<std::is_same_v<std::decay_t<Argument>, at::Tensor>, at::Tensor,
                                    std::remove_reference_t<Argument>&>;

  template <typename Argument>
  static void Take([[maybe_unused]] BlockCall& call, [[maybe_unused]] Argument& argument) {
    if constexpr (std::is_same_v<Argument, at::Tensor>) call.Take(argument);
  }

  std::shared_ptr<Wrapped> module_;
};

// A Sequential needs a `forward` that is no template, so this one copies the wrapped module's
// signature. Where that is a template itself, or is overloaded, so is this.
template <typename Wrapped, typename... Arguments>
class BlockWithArguments : public TypedBlock<Wrapped> {
 public:
  using TypedBlock<Wrapped>::TypedBlock;

  auto forward(Arguments... arguments) {
    return this->Call([](Wrapped& module, auto&... passed) { return module.forward(passed...); },
                      arguments...);
  }
};

template <typename Wrapped>
class BlockWithAnyArguments : public TypedBlock<Wrapped> {
 public:
  using TypedBlock<Wrapped>::TypedBlock;

  template <typename... Arguments>
  auto forward(Arguments&&... arguments) {
    return this->Call([](Wrapped& module, auto&... passed) { return module.forward(passed...); },
                      std::forward<Arguments>(arguments)...);
  }
};

template <typename Wrapped, typename Class, typename Result, typename... Arguments>
BlockWithArguments<Wrapped, Arguments...>* BlockLike(Result (Class::*)(Arguments...));
template <typename Wrapped, typename Class, typename Result, typename... Arguments>
BlockWithArguments<Wrapped, Arguments...>* BlockLike(Result (Class::*)(Arguments...) const);

template <typename Wrapped>
struct BlockBase : std::type_identity<BlockWithAnyArguments<Wrapped>> {};
template <typename Wrapped>
  requires requires { BlockLike<Wrapped>(&Wrapped::forward); }
struct BlockBase<Wrapped> : std::remove_pointer<decltype(BlockLike<Wrapped>(&Wrapped::forward))> {};

}  // namespace convoy::detail
