// What `convoy audit` tells the program that it runs, through the environment.
#pragma once

namespace convoy {

// The run directory, in place of the program's own. Every checkpoint there is kept.
inline constexpr const char* kAuditDirectoryVariable = "CONVOY_AUDIT_DIR";
// A step to save at, and again 1, 2, 4, 8 and so on steps later.
inline constexpr const char* kAuditStepVariable = "CONVOY_AUDIT_STEP";

}  // namespace convoy
