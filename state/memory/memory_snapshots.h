// One rank's part in a Saver's snapshots in memory. Start here to follow a snapshot.
//
// 1. hooks/snapshot_step.cc has the ranks agree on a step, once each one's SnapshotBudget allows.
// 2. Take starts a BackgroundSave, as a checkpoint does, but with a MemoryTarget.
// 3. That writes the files to the keepers, and commits them once the next step has confirmed them.
// 4. After a failure, ResumeFromMemory reads them back.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "keeper/internal/keepers.h"
#include "state/internal/snapshots.h"
#include "state/memory/memory_target.h"
#include "state/memory/resume_from_memory.h"
#include "state/memory/snapshot_budget.h"
#include "state/run_access.h"
#include "state/save_starter.h"

namespace convoy {

class MemorySnapshots final : public Snapshots {
 public:
  // Returns null unless the job's launcher has a keeper. It does no I/O. The arguments must outlive
  // the result.
  static std::unique_ptr<MemorySnapshots> CreateIfOffered(Job& job, const StateList& list,
                                                          const RunAccess& run,
                                                          SaveStarter& starter);
  // Call CreateIfOffered instead of this constructor.
  MemorySnapshots(Job& job, const StateList& list, const RunAccess& run, SaveStarter& starter,
                  std::string ticket);

  bool IsReady() override;
  absl::Status Take(int64_t step) override;
  bool awaits_confirmation() const override { return unconfirmed_ != nullptr; }
  void Confirm() override;
  void Abandon() override { unconfirmed_.reset(); }
  void Distrust() override;
  void Discard() override;
  void WaitForFirstCheckpoint() override { waits_for_checkpoint_ = true; }
  bool NeedsDurableOutput() const override { return !is_taking_ || !shares_host_with_head_; }

  // Every rank calls Resume or Drop at each restore, with no save running. Resume restores the
  // newest snapshot if it can, and Drop discards it.
  absl::StatusOr<std::optional<ResumedFromMemory>> Resume();
  void Drop();

  // Waits until the snapshot that is being written, if any, is whole or has failed.
  void Wait();

 private:
  using Time = std::chrono::steady_clock::time_point;

  KeeperCaller Caller(std::shared_ptr<const Cancellation> interrupt = nullptr) const;
  void TellHead(wire::KeeperRequest::Reason reason) const;
  wire::KeeperReply AskForSnapshot();
  uint64_t MostBytesToCopy() const;
  absl::Duration TimeInSaves() const;
  bool HasSpareCore() const;
  void GiveUp(const absl::Status& cause);

  Job& job_;
  const StateList& list_;
  const RunAccess& run_;
  SaveStarter& starter_;
  const std::string ticket_;
  std::optional<Keepers> keepers_;  // Each restore makes it anew.
  SnapshotBudget budget_;
  Time last_began_;
  bool has_given_up_ = false;
  bool is_barred_ = false;
  bool waits_for_checkpoint_ = false;
  bool is_taking_ = false;

  // Only the chief finds these out, at each restore.
  bool shares_host_with_head_ = false;
  int resumes_ = 0;  // How often the job has resumed from the snapshot that it has restored.
  int64_t failed_step_ = 0;  // The step of the job's last failure.

  std::shared_ptr<MemoryTarget> unconfirmed_;
  // These describe the snapshot that has not been waited for yet. `save_` must be the last member,
  // since its thread uses the others.
  std::shared_ptr<MemoryTarget> target_;
  absl::Duration time_to_start_;
  absl::Duration time_in_saves_at_start_;
  std::shared_ptr<BackgroundSave> save_;
};

}  // namespace convoy
