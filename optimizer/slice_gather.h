#pragma once

#include <span>

#include "absl/strings/string_view.h"
#include "collectives/memory.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

// Gives every rank the others' slices of each of these tensors of floats, in place. Every rank
// calls it, with the same sizes.
absl::Status GatherSlices(Communicator& communicator, std::span<const Memory> tensors,
                          absl::string_view label);

}  // namespace convoy
