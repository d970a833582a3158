// Counts the failed attempts at a request, and pauses between them.
#pragma once

#include "absl/status/status.h"
#include "convoy/remote/objects.h"

namespace convoy {

// Not thread-safe.
class Retries {
 public:
  // `options` must outlive it.
  explicit Retries(const RemoteOptions& options) : options_(options) {}

  // Call it after an attempt has failed with `error`. If another attempt is due, it pauses and
  // returns OK. Otherwise it returns the error to give up with. Only Unavailable is retried.
  absl::Status PauseAfter(const absl::Status& error);

  // Call it after progress, so that only failures in a row count.
  void Reset() { failures_ = 0; }

 private:
  const RemoteOptions& options_;
  int failures_ = 0;
};

}  // namespace convoy
