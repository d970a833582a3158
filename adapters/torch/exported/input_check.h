// Checks a batch before compiled code, which checks nothing, reads it.
#pragma once

#include <vector>

#include "convoy/torch/exported_model.h"

namespace convoy {

// Does the work of ExportedModel::CheckInputs.
absl::Status CheckBatch(const std::vector<ExportedModel::Input>& inputs,
                        const std::vector<at::Tensor>& batch);

}  // namespace convoy
