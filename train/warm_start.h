// --warm-start: fills the model of a new run from pretrained weights.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "convoy/session_manager/scaffold.h"
#include "train/flags.h"

namespace convoy::train {

// Sets the scaffold's init function if the flags ask for a warm start. `names` are those of the
// model's tensors, which the scaffold has under "model/". The source's names may lack a prefix of
// them, or have one more, as those of a model of transformers do without its head or with it.
//
// Every rank calls it. It fails if a --warm-start-skip matches none of the names.
absl::Status AddWarmStart(Scaffold& scaffold, const Flags& flags,
                          const std::vector<std::string>& names);

}  // namespace convoy::train
