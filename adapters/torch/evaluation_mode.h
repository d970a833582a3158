#pragma once

#include <c10/core/GradMode.h>

#include <functional>
#include <utility>

#include "adapters/torch/tensor_copies.h"
#include "convoy/session_manager/step.h"
#include "convoy/torch/data_parallel.h"

namespace convoy {

// For the length of an evaluation, turns gradients off and switches a model's mode. Afterwards it
// puts back the buffers too.
class EvaluationMode final : public StepListener {
 public:
  explicit EvaluationMode(const ModelTensors& model)
      : buffers_(model.buffers), set_evaluating_(model.set_evaluating) {}

  void EvaluationBegins() override {
    buffers_before_.Take(buffers_);
    if (set_evaluating_) set_evaluating_(true);
    had_gradients_ = c10::GradMode::is_enabled();
    c10::GradMode::set_enabled(false);
  }

  void EvaluationEnds() override {
    c10::GradMode::set_enabled(had_gradients_);
    std::exchange(buffers_before_, {}).PutBack();
    if (set_evaluating_) set_evaluating_(false);
  }

 private:
  const NamedTensors buffers_;
  const std::function<void(bool)> set_evaluating_;
  TensorCopies buffers_before_;
  bool had_gradients_ = true;
};

}  // namespace convoy
