#include "adapters/torch/exported/ready_gradients.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>

namespace convoy {
namespace {

class ReadyGradients final : public torch::autograd::Node {
 public:
  ReadyGradients(const std::vector<at::Tensor>& parameters, std::vector<at::Tensor> gradients)
      : Node(torch::autograd::collect_next_edges(parameters)), gradients_(std::move(gradients)) {}

 private:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& incoming) override {
    if (!gradients_ || c10::GradMode::is_enabled()) {
      throw std::logic_error(
          "The loss of an ExportedModel allows one backward pass, without create_graph. Call "
          "Forward again for another.");
    }
    // Autograd adopts a gradient without a copy only if nothing else refers to it.
    std::vector<at::Tensor> gradients = *std::exchange(gradients_, std::nullopt);
    const at::Tensor& factor = incoming.front();
    if (!factor.defined()) return std::vector<at::Tensor>(gradients.size());
    // On a GPU, reading the factor would cost more than multiplying by it.
    if (factor.is_cpu() && factor.item<double>() == 1) return gradients;
    for (at::Tensor& gradient : gradients) {
      if (!gradient.defined()) continue;
      // Two parameters that are only ever added have one gradient.
      const bool is_shared = gradient.use_count() > 1 || gradient.storage().use_count() > 1;
      gradient = is_shared ? gradient.mul(factor) : gradient.mul_(factor);
    }
    return gradients;
  }

  std::optional<std::vector<at::Tensor>> gradients_;
};

}  // namespace

at::Tensor WithReadyGradients(const at::Tensor& loss, const std::vector<at::Tensor>& parameters,
                              std::vector<at::Tensor> gradients) {
  if (!torch::autograd::compute_requires_grad(parameters)) return loss;
  at::Tensor result = loss.variable_data();
  torch::autograd::set_history(result,
                               std::make_shared<ReadyGradients>(parameters, std::move(gradients)));
  return result;
}

}  // namespace convoy
