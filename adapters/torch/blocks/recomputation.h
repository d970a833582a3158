// Drops the tensors that a forward pass saves for its backward pass, and computes them again when
// that needs the first of them. The autograd graph is the same as without it, and so are the bits.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "adapters/torch/precision/autocast_setting.h"
#include "adapters/torch/tensor_copies.h"

namespace convoy {

// One forward pass. Its graph keeps this object alive. Not thread-safe.
class Recomputation : public std::enable_shared_from_this<Recomputation> {
 public:
  struct Pass {
    std::string name;
    std::function<void()> again;
    std::vector<at::Tensor> inputs;  // Its arguments and parameters, which must not change.
    NamedTensors buffers;
  };

  // Makes autograd ask this class about each tensor that it saves. Call it before any pass.
  static void Install();
  // Whether this thread is repeating a forward pass.
  static bool IsRepeating();

  // Notes the random generators, autocast and the buffers as they are now.
  explicit Recomputation(Pass pass);

  // What this thread saves while the result lives belongs to this pass.
  [[nodiscard]] std::shared_ptr<void> Capture();
  // Throws if one of the pass's inputs has been written to.
  void CheckInputs() const;

  // These are for autograd. Save returns the number under which the others know the tensor.
  size_t Save(const at::Tensor& tensor);
  at::Tensor Load(size_t number);
  void Drop(size_t number);

 private:
  struct Saved {
    std::vector<int64_t> shape;
    bool is_needed = true;
    at::Tensor value;  // It is undefined until the pass has been repeated.
    int64_t version = 0;
  };

  void Repeat();
  [[noreturn]] void Refuse(const char* problem) const;

  const Pass pass_;
  std::vector<int64_t> versions_;
  c10::Device device_ = c10::kCPU;
  AutocastSetting autocast_{};
  std::vector<std::pair<at::Generator, at::Tensor>> generators_;
  TensorCopies buffers_;
  std::vector<Saved> saved_;
  bool is_repeating_ = false;
  size_t repeated_ = 0;  // How many tensors the repetition has saved so far.
};

}  // namespace convoy
