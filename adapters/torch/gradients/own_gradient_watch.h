// Checks this rank's gradients before they are averaged, which hides where a NaN came from.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "adapters/torch/tensor_spec.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// If several gradients are not finite, this names the first one that the backward pass reaches,
// which is the nearest to the cause. On a GPU it makes the host wait for each gradient.
class OwnGradientWatch {
 public:
  explicit OwnGradientWatch(const NamedTensors& parameters) {
    for (const auto& named : parameters) {
      if (!named.second.requires_grad()) continue;
      const auto check = [this, name = named.first](const at::Tensor& gradient) {
        if (first_bad_.empty() && !IsFinite(gradient)) first_bad_ = name;
      };
      hooks_.emplace_back(named.second, named.second.register_hook(check));
    }
  }
  OwnGradientWatch(const OwnGradientWatch&) = delete;
  OwnGradientWatch& operator=(const OwnGradientWatch&) = delete;
  ~OwnGradientWatch() {
    for (const auto& [parameter, hook] : hooks_) parameter.remove_hook(hook);
  }

  // The name of the parameter, or an empty string if all gradients were finite.
  const std::string& first_bad() const { return first_bad_; }
  // Call it when the gradients are dropped.
  void Forget() { first_bad_.clear(); }

 private:
  std::vector<std::pair<at::Tensor, unsigned>> hooks_;
  std::string first_bad_;
};

}  // namespace convoy
