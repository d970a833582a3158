// The environment variables through which `convoy audit` instructs the program that it runs.
#pragma once

namespace convoy {

// Names a run directory that replaces the program's own. No checkpoint in it is ever deleted.
inline constexpr const char* kAuditDirectoryVariable = "CONVOY_AUDIT_DIR";
// Names a step at which to save. The program saves again 1, 2, 4, 8 and so on steps later.
inline constexpr const char* kAuditStepVariable = "CONVOY_AUDIT_STEP";

}  // namespace convoy
