// The one object on each rank that holds the job's failure. Sessions, collectives and the saving
// thread all refer to it, and keep no copy.
#pragma once

#include "core/internal/cancellation.h"

namespace convoy {

// This object is cancelled by the first error that the rank meets or hears of, which interrupts the
// rank's waits. The verdict follows a moment later. It is the first error among all ranks, and may
// differ from this rank's own. A recovery begins a new generation, with a new object. Thread-safe.
class CurrentFailure : public Cancellation {
 public:
  bool has_verdict() const { return verdict_.cancelled(); }
  // Returns the verdict. Until there is one, it returns this rank's first error, or OK.
  absl::Status verdict() const { return has_verdict() ? verdict_.reason() : reason(); }

  // Only the FailureProtocol calls this, and only the first call counts. It runs the callbacks of
  // OnCancel, so no lock may be held.
  void SetVerdict(const absl::Status& verdict) {
    // Cancel first, so that a thread that sees the verdict also finds the waits interrupted.
    Cancel(verdict);
    verdict_.Cancel(verdict);
  }

 private:
  Cancellation verdict_;
};

}  // namespace convoy
