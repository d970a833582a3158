// The part of the loop over a step's parts that averages their gradients.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "adapters/torch/parts/parted_models.h"

namespace convoy {

// It serves one loop. Both methods may use collectives, and throw their errors.
class PartAveraging {
 public:
  virtual ~PartAveraging() = default;

  // Takes what this rank's next part has left in the parameters' grad().
  virtual void Take(int part, double weight) = 0;
  // Gives the models their means.
  virtual void Finish() = 0;
};

// Returns the averaging for ranks that each compute a run of consecutive parts, and only then
// exchange gradients. All arguments must outlive the result.
std::unique_ptr<PartAveraging> AverageInRuns(PartedModels& all, PartedModel& model, Step& step);

// Every rank calls it, with the weights of its own parts and 0 for the others', and gets all of
// them, and the OR of the flags. It also warns once if the ranks' machines differ.
void ShareAmongParts(PartedModels& all, Step& step, std::span<double> weights,
                     std::span<std::byte> flags);

}  // namespace convoy
