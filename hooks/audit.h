// The part of `convoy audit` that runs inside the audited program. See cli/audit.cc.
#pragma once

#include <memory>

#include "convoy/hooks/monitored_training_session.h"

namespace convoy {

// If the program runs under `convoy audit`, changes the options to save in the audit's directory,
// with no periodic saves and no deletions, and returns true.
bool RedirectForAudit(TrainingOptions& options);

// Saves the checkpoints that the audit compares: at the step that it names, and 1, 2, 4, 8 and so
// on steps later.
std::shared_ptr<Hook> AuditHook(std::shared_ptr<Saver> saver);

}  // namespace convoy
