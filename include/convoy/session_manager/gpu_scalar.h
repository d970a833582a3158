// A number on a GPU, such as a loss, which convoy can read without holding up the next step.
#pragma once

#include <functional>
#include <utility>

#include "convoy/core/tensor.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// Return a GpuScalar from a training op, or log one, in a program that does not use libtorch. It
// holds the value that some memory has at one point of its stream, so the next step may overwrite
// that memory. Copies of this object are cheap. Use them on the thread that runs the session.
class GpuScalar {
 public:
  // Queues a copy of `value` into pinned memory, on the view's stream. A value in host memory is
  // copied at once. It throws unless the view is a single F16, BF16, F32 or F64.
  GpuScalar(Job& job, const ConstTensorView& value);

  // Waits until the GPU has made the copy, and for nothing that was queued after it. It throws if
  // the job has failed.
  double ReadScalar() const { return read_(); }

  // For the library.
  explicit GpuScalar(std::function<double()> read) : read_(std::move(read)) {}

 private:
  std::function<double()> read_;
};

}  // namespace convoy
