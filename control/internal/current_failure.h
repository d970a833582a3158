// The one object on each rank that holds the job's failure. Sessions, collectives and the saving
// thread all refer to it, and keep no copy.
#pragma once

#include "core/internal/cancellation.h"

namespace convoy {

// It is cancelled by the first error that this rank meets or hears of, which interrupts the rank's
// waits. The verdict comes a moment later: that is the first error of all ranks, and may be another
// one. A recovery begins a new generation, with a new object. Thread-safe.
class CurrentFailure : public Cancellation {
 public:
  bool has_verdict() const { return verdict_.cancelled(); }
  // Until there is a verdict, this is the rank's own first error, or OK.
  absl::Status verdict() const { return has_verdict() ? verdict_.reason() : reason(); }

  // For the FailureProtocol. It runs the callbacks of OnCancel, so call it with no lock held. Only
  // the first call counts.
  void SetVerdict(const absl::Status& verdict) {
    Cancel(verdict);  // First, so that whoever has the verdict finds the waits interrupted.
    verdict_.Cancel(verdict);
  }

 private:
  Cancellation verdict_;
};

}  // namespace convoy
