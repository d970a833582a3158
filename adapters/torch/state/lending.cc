#include "adapters/torch/state/lending.h"

#include <c10/core/GradMode.h>

#include <memory>
#include <utility>

#include "adapters/torch/cuda.h"
#include "adapters/torch/gate/tensor_gate.h"
#include "convoy/core/status.h"
#include "convoy/torch/tensors.h"
#include "state/internal/borrower.h"

namespace convoy {
namespace {

// A tensor from from_blob does not keep its memory alive. The contiguous copy of a tensor with
// another layout would, but holding all such copies at once could exhaust a GPU's memory.
bool CanLend(const at::Tensor& tensor) {
  return tensor.is_contiguous() && tensor.storage().data_ptr().get_context() != nullptr;
}

struct LentTensor {
  at::Tensor tensor;  // On a GPU, the copy is still under way when the gate has opened.
  TensorGate gate;
};

// Each tensor has a gate of its own, since each may be written on another stream.
Watch WatchOf(const at::Tensor& tensor) {
  // The alias keeps the memory if the program calls set_data on the tensor.
  return [alias = tensor.variable_data()](std::weak_ptr<Loan> loan) {
    auto wait = [loan = std::move(loan), device = alias.device()] {
      if (const auto pending = loan.lock()) ThrowIfFailed(pending->Await(PlaceOf(device)));
    };
    return std::make_shared<LentTensor>(
        LentTensor{alias, TensorGate({&alias, 1}, TensorGate::Stops::kWrites, std::move(wait))});
  };
}

}  // namespace

void WriteOrLend(StateWriter& writer, absl::string_view name, const at::Tensor& tensor,
                 const std::optional<Shard>& shard, WriteOptions options) {
  const c10::NoGradGuard no_grad;
  const at::Tensor dense = tensor.contiguous();
  const TensorView view = ViewOf(dense);
  auto* const borrower = dynamic_cast<Borrower*>(&writer);
  if (options.lend && borrower != nullptr && CanLend(tensor)) {
    return borrower->WriteWatched(name, view, shard, options, WatchOf(tensor));
  }
  options.lend = false;
  shard ? writer.WriteShard(name, view, *shard, options) : writer.Write(name, view, options);
}

}  // namespace convoy
