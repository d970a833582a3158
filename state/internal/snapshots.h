// A Saver's snapshots in memory, as the hooks see them. docs/snapshots.md describes the feature,
// and state/memory/ implements it.
#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace convoy {

// Only the thread that runs the session may use it. Only Take involves other ranks.
class Snapshots {
 public:
  virtual ~Snapshots() = default;

  // Whether this rank's last save has ended, and its budget of time allows a snapshot.
  virtual bool IsReady() = 0;
  // Begins a snapshot, as Saver::Save begins a checkpoint. Every rank calls it, once all are ready.
  // A snapshot that fails is no error, so it returns one only if the job has failed meanwhile.
  virtual absl::Status Take(int64_t step) = 0;

  // A snapshot counts only once it has been confirmed. Every rank calls Confirm or Abandon after
  // the next step.
  virtual bool awaits_confirmation() const = 0;
  virtual void Confirm() = 0;
  virtual void Abandon() = 0;

  // Any one rank may call these two. Once either has returned, the next restore goes back to a
  // checkpoint, and no snapshot counts until then.
  //
  // Distrust says that the present state is bad. The newest snapshot is of an earlier step, so the
  // launcher may still write it to disk. Discard says that the snapshot itself may be bad.
  virtual void Distrust() = 0;
  virtual void Discard() = 0;

  // Takes no snapshot until the run has a checkpoint. Without one, a rollback needs the initial
  // state, which a job that has resumed from a snapshot lacks.
  virtual void WaitForFirstCheckpoint() = 0;

  // A State's Save may ask this. It is false if the save is a snapshot that cannot outlive this
  // host, so that what the program has written to files need not be synced for it.
  virtual bool NeedsDurableOutput() const = 0;
};

}  // namespace convoy
