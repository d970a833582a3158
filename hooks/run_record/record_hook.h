// Gathers what a run records about one of its starts.
#pragma once

#include <map>
#include <string>

#include "convoy/metrics/run_record.h"
#include "convoy/session_manager/job.h"
#include "state/internal/state_list.h"

namespace convoy {

// Returns a record with all but the id, the directory and the restored step. Every rank calls it,
// but only the chief's result is filled in.
absl::StatusOr<RunRecord> DescribeStart(Job& job, const StateList& saved,
                                        const std::map<std::string, std::string>& options);

}  // namespace convoy
