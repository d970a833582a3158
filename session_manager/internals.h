// What the library may do with the public classes of this folder, and users may not.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "convoy/session_manager/scaffold.h"

namespace convoy {

class Saver;
struct GradientSyncOptions;

// Each in the order in which they were added.
const Graph& GraphOf(const Scaffold& scaffold);
const std::vector<detail::NamedState>& StatesOf(const Scaffold& scaffold);
const std::vector<std::shared_ptr<StepListener>>& ListenersOf(const Scaffold& scaffold);

// The names of states that a checkpoint may have although the program has not, such as that of an
// option which is now off.
std::vector<std::string>& DroppedStatesOf(Scaffold& scaffold);

// What the scaffold adds to the RoundingSettings.
std::map<std::string, std::string>& SettingsOf(Scaffold& scaffold);
void AddSyncSettings(Scaffold& scaffold, const std::string& model,
                     const GradientSyncOptions& options, bool sharded);

// `op` is not null.
const detail::Node& NodeOf(const AnyOp& op);

// For an init function: whether this is a recovery before the first save, so that the state which
// it leaves is replaced by what it left the first time.
bool GoesBackToInitialState(const Session& session);

// The values of `ops` alone.
Values Subset(const Values& values, std::span<const AnyOp> ops);

// For guards, in StepBegins on every rank. See Step::batches_to_skip and Step::checks_gradients.
void SkipBatches(Step& step, int64_t count);
void CheckGradients(Step& step);

// Every rank calls it. Renames the checkpoints after `step` to rolled-back-step-N, so that the next
// Restore goes back further, but always leaves the oldest. Returns the newest that is left.
absl::StatusOr<std::optional<int64_t>> SetAsideAfter(Saver& saver, int64_t step);

}  // namespace convoy
