// Finds the names under which a model holds one and the same tensor.
#pragma once

#include <string>
#include <vector>

#include "convoy/torch/tensors.h"

namespace convoy {

// Returns each group of two or more names whose tensors are the same elements of the same memory,
// in the same order. Views that only overlap, such as a transpose, are not tied.
std::vector<std::vector<std::string>> TiedNames(const NamedTensors& tensors);

}  // namespace convoy
