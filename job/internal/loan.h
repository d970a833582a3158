// The tensors that a program has lent to a save, as the code that is about to write them sees them.
// state/ implements it. See WriteOptions::lend.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "convoy/core/tensor.h"

namespace convoy {

// Only the training thread may call Settle. The other methods are thread-safe.
class Loan {
 public:
  virtual ~Loan() = default;

  // Makes it safe to write the tensors at `place`, as Job::AwaitLentTensors describes.
  virtual absl::Status Await(const std::optional<OnGpu>& place) = 0;
  // Makes it safe to write all the tensors from anywhere, for which the host may wait for the GPU.
  virtual absl::Status Settle() = 0;
  // Whether the save is known to need none of the tensors any more.
  virtual bool is_over() const = 0;
};

}  // namespace convoy
