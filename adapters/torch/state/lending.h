// Lends libtorch's tensors to a save, behind a gate that stops the ops that would write to them.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "convoy/session_manager/state.h"

namespace convoy {

// Writes `tensor`, whole or as a `shard`, and lends it if `options` say so and that is safe. The
// program may write to it, replace its data or drop it at any time afterwards.
void WriteOrLend(StateWriter& writer, absl::string_view name, const at::Tensor& tensor,
                 const std::optional<Shard>& shard, WriteOptions options);

}  // namespace convoy
