// Opens and checks the data that convoy-train trains and evaluates on: a safetensors file, or token
// files.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/session_manager/scaffold.h"
#include "train/flags.h"
#include "train/rows.h"

namespace convoy::train {

// Its functions throw their errors.
struct Data {
  int64_t steps_per_epoch = 0;
  // Returns this rank's or this part's share of the next batch.
  std::function<Rows(Step&)> next;
  // The number of rows that an evaluation scores, and a function that returns some of them. Without
  // --eval-data they are evenly spaced training rows, so that every run has a loss to report, and a
  // finished one the same loss again.
  int64_t scored_rows = 0;
  std::function<Rows(std::span<const int64_t>)> scored;
};

// Opens the files, and adds the position in them to the scaffold. Every rank calls it. The ranks
// share the work of checking all values of a safetensors file when a session begins. A resumed run
// leaves out that pass over the training data, so that a restart takes no longer for a large file.
absl::StatusOr<Data> AddData(Scaffold& scaffold, const Flags& flags,
                             const std::vector<ModelInput>& inputs, const Scorer& score);

}  // namespace convoy::train
