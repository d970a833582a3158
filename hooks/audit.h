#pragma once

#include <memory>

#include "convoy/hooks/monitored_training_session.h"

namespace convoy {

// Under `convoy audit`, points the options at the audit's directory and returns true.
bool RedirectForAudit(TrainingOptions& options);

// Makes the saves that the audit compares.
std::shared_ptr<Hook> AuditHook(std::shared_ptr<Saver> saver);

}  // namespace convoy
