// Detects a training loop that steps the optimizer itself and never calls DataParallel::Update.
#pragma once

#include <utility>

#include "convoy/session_manager/step.h"
#include "convoy/torch/tensors.h"

namespace convoy {

// Logs one warning if the weights change before the first Update. Such a loop still trains, so
// nothing else would show that it skips clipping, the NaN guard and the rest. libtorch's optimizers
// do not advance a tensor's version counter, so this compares values. It stops at the first Update.
class BypassWatch {
 public:
  void StepBegins(const Step& step, const NamedTensors& parameters) {
    if (is_over_ || !step.job().is_chief()) return;
    if (watched_.defined() && !watched_.equal(before_)) {
      step.job().log().Warning(
          "The weights have changed before any DataParallel::Update. If the loop steps the "
          "optimizer itself, it leaves out clipping, the weight average, shared buffers and the "
          "NaN check. "
          "Call Update(step) in place of step() and zero_grad().");
      return End();
    }
    for (const auto& [name, parameter] : parameters) {
      if (parameter.requires_grad()) watched_ = parameter.detach();
    }
    if (watched_.defined()) before_ = watched_.clone();
  }

  // Call it when the weights change for a legitimate reason, such as a restore.
  void Forget() { watched_ = before_ = at::Tensor(); }

  void End() {
    if (!std::exchange(is_over_, true)) Forget();
  }

 private:
  bool is_over_ = false;
  at::Tensor watched_;  // The last parameter that is trained.
  at::Tensor before_;
};

}  // namespace convoy
