// Puts a model into evaluation mode for the duration of an evaluation.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <memory>
#include <optional>
#include <vector>

#include "adapters/torch/model/model_view.h"
#include "adapters/torch/tensor_copies.h"
#include "convoy/session_manager/step.h"

namespace c10 {
struct Argument;
}  // namespace c10

namespace convoy {

// Whether this argument of a libtorch op selects training behavior when it is true or above 0.
bool IsModeArgument(const c10::Argument& argument);

// Turns gradients off and switches the model to evaluation mode. Afterwards it restores both
// settings, and the model's buffers.
//
// A model that has no way to switch modes, or was traced in training mode, would keep calling
// dropout and batch norm as in training. For such a model, this overrides the mode arguments of the
// ops themselves, on the calling thread.
class EvaluationMode final : public StepListener {
 public:
  explicit EvaluationMode(std::shared_ptr<const ModelView> model);

  void EvaluationBegins() override;
  void EvaluationEnds() override;

 private:
  const std::shared_ptr<const ModelView> model_;
  TensorCopies buffers_before_;
  std::vector<bool> modes_before_;
  bool had_gradients_ = true;
  std::optional<c10::impl::IncludeDispatchKeyGuard> switched_ops_;
};

}  // namespace convoy
