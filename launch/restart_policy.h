// Decides from a job's failures whether another attempt is worth making, and after what pause.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "core/internal/failure.h"

namespace convoy {

// Counts the failures since the job last made progress. An attempt has made progress if its restart
// resumes from a later step than any before, and it has also come further than any attempt before.
// The second condition is for a job that always fails at one step, while its snapshots creep up to
// that step. It has no clock and reads no file. Not thread-safe.
class RestartPolicy {
 public:
  // How far an attempt has come. An attempt that has opened no run has the defaults.
  struct Reach {
    std::filesystem::path run;  // It tells apart the runs of a program that has several.
    int64_t saved = 0;          // The step from which a restart resumes.
    int64_t computed = 0;       // The last step that was begun, if the program reports steps.
  };

  RestartPolicy(int max_restarts, absl::Duration backoff)
      : max_restarts_(max_restarts), backoff_(backoff) {}

  // With `is_hosts_fault`, the verdict says nothing about the program, so no error is hopeless.
  void NoteFailure(const Failure& verdict, const Reach& reach, bool is_hosts_fault = false);

  // The number of failures since the last progress, including the one that has ended it.
  int count() const { return count_; }
  bool limit_is_reached() const { return count_ > max_restarts_; }
  // Why the last failure would only come again, or an empty string if it may not.
  const std::string& why_hopeless() const { return why_hopeless_; }
  // Returns the pause before the restart. It is longer if the job has to wait for a host.
  absl::Duration Pause(bool lacks_hosts) const;

  // The first and the last of the failures that count() counts.
  const Failure& first() const { return first_; }
  const Failure& last() const { return last_; }

 private:
  bool NoteProgress(const Reach& reach);
  std::string Judge(const Failure& verdict);

  const int max_restarts_;
  const absl::Duration backoff_;
  std::map<std::filesystem::path, Reach> furthest_;  // Keyed by the run.
  int count_ = 0;
  Failure first_;
  Failure last_;
  std::deque<Failure> errors_;  // The latest errors that arose in a step.
  std::string why_hopeless_;
};

}  // namespace convoy
