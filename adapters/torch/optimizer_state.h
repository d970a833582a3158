#pragma once

#include <memory>

#include "convoy/torch/data_parallel.h"

namespace convoy {

// Fails unless each of the optimizer's tensors is among `parameters`, or is the master of one.
absl::Status CheckOptimizerTrains(const torch::optim::Optimizer& optimizer,
                                  const NamedTensors& parameters, const MasterWeights& masters);

// The options of each group and the state of each parameter, for any of libtorch's optimizers,
// or else the user's State. `parameters` are as the optimizer has them, with no tensor twice.
// `moments` saves the parameters' states in the optimizer's place, unless it is null.
absl::StatusOr<std::shared_ptr<State>> MakeOptimizerState(const Job& job,
                                                          torch::optim::Optimizer& optimizer,
                                                          NamedTensors parameters,
                                                          std::shared_ptr<State> moments,
                                                          const DataParallelOptions& options);

}  // namespace convoy
