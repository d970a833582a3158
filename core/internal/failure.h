// A failure as a value with fields. The library decides whom to blame, and whether to restart, from
// these fields alone. The text that a failure becomes is for people, and no code reads it.
//
// Functions pass a failure along as an absl::Status, which is also what users get. `From` and
// `ToStatus` convert between the two. Keep a Failure, and not a Status, in memory that
// threads share: ThreadSanitizer cannot see the reference count inside a Status.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "convoy/core/status.h"

namespace convoy {

namespace wire {
class Failure;
}  // namespace wire

struct Failure {
  enum class Kind : uint8_t {
    kError,     // Some code returned an error or threw an exception.
    kCrash,     // A process ended before the job did.
    kHang,      // A rank stopped making progress.
    kLostHost,  // A host went down, or the network to it was cut.
    // The last two kinds stop training cleanly, but are passed on in the same way as failures.
    kEndOfInput,
    kPreempted,
  };

  enum class Scope : uint8_t {
    kUnknown,  // The origin has not been recorded yet. See Locate.
    kRank,     // It arose on one rank, so its text begins with the rank, host, step and place.
    kJob,      // It concerns the whole job, or the cause names the origin. Its text is the cause.
  };

  // Recovers the Failure that `status` was made from, or makes a new one for any other status. An
  // OK status gives a Failure whose code is kOk.
  static Failure From(const absl::Status& status);
  absl::Status ToStatus() const;
  // Returns the text for people, such as "rank 1 on host2, step 7, op 'loss': the cause".
  std::string ToString() const;

  // Accepts any message, and always returns a failure that is not OK.
  static Failure FromWire(const wire::Failure& message);
  // Fills `message`. Truncates a very long cause, so that the message fits the control channel.
  void ToWire(wire::Failure& message) const;

  bool ok() const { return code == absl::StatusCode::kOk; }
  bool operator==(const Failure&) const = default;

  Kind kind = Kind::kError;
  Scope scope = Scope::kUnknown;
  absl::StatusCode code = absl::StatusCode::kInternal;
  std::optional<int> rank;  // The rank to blame. It is unset if no single rank is at fault.
  std::string host;
  std::optional<int64_t> step;
  std::string place;  // What the rank was doing, such as "op 'loss'". It may be empty.
  std::string cause;
  // Whether this failure is probably only a side effect of another rank's end, such as a broken
  // connection.
  bool is_echo = false;
  // Whether another attempt would do harm, as when another job may have taken the run directory.
  bool forbids_restart = false;
  std::vector<int> lost_ranks;  // For kLostHost, this lists every rank on the lost hosts.
  // The payloads that user code has set on its Status, by type URL.
  std::map<std::string, std::string> payloads;
};

struct Location {
  int rank = 0;
  std::string host;
  std::optional<int64_t> step;
  std::string place;
};

// Records where an error arose. Only the first location counts, so a status whose scope is already
// known is returned unchanged. An OK status, EndOfInput and Preempted are unchanged too.
absl::Status Locate(const absl::Status& status, const Location& location);
bool IsLocated(const absl::Status& status);

// Marks an error as concerning the whole job, so that Locate blames no rank for it. An error that
// has been located already is returned unchanged.
absl::Status OfWholeJob(const absl::Status& status);

// Marks an error that is most likely a result of another rank's end. See Failure::is_echo.
absl::Status AsEcho(const absl::Status& status);

// Marks an error after which the launcher must not restart the job.
absl::Status WithoutRestart(const absl::Status& status);

// Puts `prefix` before the cause, and keeps all other fields. An OK status, EndOfInput and
// Preempted come back unchanged.
absl::Status Prefix(absl::string_view prefix, const absl::Status& status);

// Returns whether a new session may succeed after this error has ended the old one. That holds for
// the codes Aborted and Unavailable.
bool IsRetryable(const absl::Status& status);

}  // namespace convoy
