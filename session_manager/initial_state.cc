#include "session_manager/initial_state.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/session_manager/job.h"
#include "convoy/session_manager/scaffold.h"
#include "core/crc32c.h"
#include "core/macros.h"
#include "session_manager/agreement.h"
#include "session_manager/gpu_copies.h"
#include "session_manager/loaded_state.h"
#include "session_manager/snapshot.h"

namespace convoy {
namespace {

class InitialStateInMemory final : public InitialState {
 public:
  explicit InitialStateInMemory(Scaffold& scaffold, StateFilter takes = {})
      : scaffold_(scaffold), takes_(std::move(takes)) {}

  absl::Status TakeTheChiefs() {
    Agreement ranks(scaffold_.job().communicator());
    const absl::StatusOr<Snapshot> snapshot =
        Snapshot::Capture(scaffold_, buffer_, {.takes = takes_});
    CONVOY_RETURN_IF_ERROR(ranks.Agree("copying the initial state", snapshot.status()));
    CONVOY_RETURN_IF_ERROR(snapshot->CheckAcrossRanks(ranks));

    std::vector<const Snapshot::Entry*> replicated;
    for (const Snapshot::Entry& entry : snapshot->entries()) {
      if (entry.kind == TensorKind::kReplicated) replicated.push_back(&entry);
    }
    std::ranges::sort(replicated, {}, &Snapshot::Entry::name);
    Segments bytes;
    for (const auto* entry : replicated) bytes.Append(snapshot->bytes(*entry));
    loaded_ = LoadedState::Of(*snapshot, "The initial state");
    return BroadcastInBulk(ranks.communicator(), bytes, 0);
  }

  // Of this rank's replicated tensors.
  absl::StatusOr<std::string> Checksum() {
    CONVOY_ASSIGN_OR_RETURN(const Snapshot own,
                            Snapshot::Capture(scaffold_, buffer_, {.takes = takes_}));
    uint32_t checksum = 0;
    for (const Snapshot::Entry& entry : own.entries()) {
      if (entry.kind == TensorKind::kReplicated) checksum = Crc32c(own.bytes(entry), checksum);
    }
    return absl::StrCat(checksum);
  }

  absl::Status Restore() override {
    const absl::Status restored = RestoreStates(scaffold_, loaded_, takes_);
    return Agreement(scaffold_.job().communicator()).Agree("restoring the initial state", restored);
  }

 private:
  Scaffold& scaffold_;
  const StateFilter takes_;
  PageBuffer buffer_;
  LoadedState loaded_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<InitialState>> InitialState::Share(Scaffold& scaffold) {
  auto state = std::make_unique<InitialStateInMemory>(scaffold);
  CONVOY_RETURN_IF_ERROR(state->TakeTheChiefs());
  // On the chief too, so that a Restore that does not match its Save shows now and not at a resume.
  CONVOY_RETURN_IF_ERROR(state->Restore());
  return state;
}

absl::Status InitialState::ShareOnly(Scaffold& scaffold, const std::set<std::string>& states) {
  if (scaffold.job().size() == 1) return absl::OkStatus();
  InitialStateInMemory some(scaffold,
                            [&](const std::string& name) { return states.contains(name); });
  const absl::StatusOr<std::string> own = some.Checksum();
  CONVOY_ASSIGN_OR_RETURN(const auto all,
                          Agreement(scaffold.job().communicator())
                              .Exchange("comparing new state", own.status(), own.value_or("")));
  if (std::ranges::count(all, *own) == std::ssize(all)) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(some.TakeTheChiefs());
  return some.Restore();
}

}  // namespace convoy
