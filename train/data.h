// Opens and checks the files that convoy-train trains and evaluates on.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "convoy/input/sampler.h"
#include "convoy/session_manager/scaffold.h"
#include "train/flags.h"
#include "train/sample_file.h"

namespace convoy::train {

struct Data {
  std::shared_ptr<const SampleFile> training;
  std::shared_ptr<const SampleFile> held_out;  // Null without --eval-data.
  Sampler sampler;                             // Of the rows of `training`.
};

// Opens the files, and adds the sampler and the fingerprints to the scaffold. Every rank calls it.
// The ranks share the work of checking all values when a session begins. A resumed run leaves out
// that pass over the training data, so that a restart takes no longer for a large file.
absl::StatusOr<Data> AddData(Scaffold& scaffold, const Flags& flags,
                             const std::vector<ModelInput>& inputs);

}  // namespace convoy::train
