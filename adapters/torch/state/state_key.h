// Finds a parameter's entry in the state of a libtorch optimizer.
#pragma once

#include <ATen/core/Tensor.h>

#include <sstream>
#include <type_traits>

namespace convoy {

// Returns a parameter's key in Optimizer::state(). The key is its address, which libtorch 1.13
// stores as text.
template <typename Map>
auto KeyIn(const Map& /*state*/, const at::Tensor& parameter) {
  if constexpr (std::is_pointer_v<typename Map::key_type>) {
    return parameter.unsafeGetTensorImpl();
  } else {
    return (std::ostringstream() << parameter.unsafeGetTensorImpl()).str();
  }
}

}  // namespace convoy
