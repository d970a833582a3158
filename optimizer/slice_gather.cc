#include "optimizer/slice_gather.h"

#include <algorithm>
#include <utility>

#include "collectives/engine.h"
#include "core/macros.h"

namespace convoy {

absl::Status GatherSlices(Communicator& communicator, std::span<const Memory> tensors,
                          absl::string_view label) {
  CollectiveEngine& engine = EngineOf(communicator);
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    if (std::ranges::count(tensors, dtype, &Memory::dtype) == 0) continue;
    auto collective = engine.NewCollective(Signature::Kind::kAllGather, label);
    collective->header.signature.dtype = dtype;
    collective->header.signature.sliced = true;
    for (const Memory& tensor : tensors) {
      if (tensor.dtype == dtype) collective->AddTensor(tensor);
    }
    CONVOY_RETURN_IF_ERROR(engine.Start(std::move(collective)).Wait());
  }
  return absl::OkStatus();
}

}  // namespace convoy
