// The check that replaces the NaN guard when that is turned off. It reads no value in an ordinary
// step, so the host does not wait for its GPU there, but a run that has diverged still fails.
#pragma once

#include <memory>

#include "convoy/monitored/trigger.h"

namespace convoy {

// Fails the run if the loss is not finite at a save or at the end, or if the run ends with more
// than `limit` skipped updates in a row. `saves` is the period of the checkpoint saver, which must
// come after this hook in the list.
std::shared_ptr<Hook> NanCheckAtSavesHook(Every saves, int limit);

}  // namespace convoy
