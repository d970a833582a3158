// What the bits of a run depend on besides its state. A checkpoint records these settings, and a
// resume warns of those that have changed.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/internal/manifest.h"
#include "collectives/internal/agreement.h"
#include "convoy/session_manager/job.h"
#include "state/internal/state_list.h"

namespace convoy {

// In words, by name: the program's own settings and, in a job on GPUs, NCCL's version and those of
// its variables that decide the order in which it adds.
std::map<std::string, std::string> RoundingSettings(const Job& job, const StateList& list);

// A point of `ranks` at which every rank learns each one's host and number of threads.
absl::StatusOr<std::vector<RankSetting>> ExchangeRankSettings(const Job& job, Agreement& ranks,
                                                              absl::string_view doing,
                                                              const absl::Status& own);

// A phrase for each setting that is not as it was when `saved` was written.
std::vector<std::string> ChangedSettings(const Manifest& saved,
                                         const std::vector<RankSetting>& ranks, Job& job,
                                         const StateList& list);

}  // namespace convoy
