// Finds the parameter to name when a step's gradients are not finite.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "adapters/torch/tensor_spec.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// If several gradients are not finite, this names the first one that the backward pass reaches,
// which is the nearest to the cause.
class BadGradientFinder {
 public:
  // With `check_own`, it also checks each of this rank's gradients before it is averaged.
  BadGradientFinder(NamedTensors parameters, bool check_own) : parameters_(std::move(parameters)) {
    if (!check_own) return;
    for (const auto& named : parameters_) {
      if (!named.second.requires_grad()) continue;
      const auto check = [this, name = named.first](const at::Tensor& gradient) {
        if (own_.empty() && !IsFinite(gradient)) own_ = name;
      };
      hooks_.emplace_back(named.second, named.second.register_hook(check));
    }
  }
  BadGradientFinder(const BadGradientFinder&) = delete;
  BadGradientFinder& operator=(const BadGradientFinder&) = delete;
  ~BadGradientFinder() {
    for (const auto& [parameter, hook] : hooks_) parameter.remove_hook(hook);
  }

  void Mark(Step& step) const {
    if (!own_.empty() && step.samples() > 0) {
      step.MarkGradientsNotFinite(own_, /*is_own=*/true);
      return;
    }
    const auto bad = std::find_if(parameters_.rbegin(), parameters_.rend(),
                                  [](const auto& named) { return !IsFinite(named.second.grad()); });
    step.MarkGradientsNotFinite(bad == parameters_.rend() ? "" : bad->first);
  }

  // Call it when the gradients are dropped.
  void Forget() { own_.clear(); }

 private:
  const NamedTensors parameters_;
  std::vector<std::pair<at::Tensor, unsigned>> hooks_;
  std::string own_;
};

}  // namespace convoy
