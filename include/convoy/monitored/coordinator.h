// Stops a group of threads together, and keeps the first error.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "convoy/core/status.h"

namespace convoy {

struct CoordinatorOptions {
  // How long Join gives the threads once a stop is requested.
  absl::Duration grace_period = absl::Seconds(120);
  // Whether Join succeeds although threads have outlasted the grace period.
  bool ignore_live_threads = false;
  // Whether a reported EndOfInput is a stop without an error.
  bool end_of_input_is_clean = true;
  // If set, and the program links convoy::torch, each thread's random ops draw from a generator of
  // its own, which is seeded from this and from the thread's name and place in the group.
  std::optional<uint64_t> seed;
};

// Thread-safe, but a thread of the group must not call Join.
class Coordinator {
 public:
  // Use the coordinator that is passed in: it stays valid for as long as the thread runs.
  using ThreadBody = std::function<absl::Status(Coordinator&)>;

  struct Loop {
    ThreadBody start;  // Optional.
    ThreadBody run;    // Called until a stop is requested.
    ThreadBody stop;   // Optional. Not called after an error of this loop.
    // Between the starts of two runs. Runs that were missed are made up for.
    absl::Duration interval = absl::ZeroDuration();
  };

  explicit Coordinator(CoordinatorOptions options = {});
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  ~Coordinator();  // Requests a stop, and joins.

  // An error that the body returns or throws requests a stop. It also replaces an earlier stop that
  // had no error, unless it is Cancelled or EndOfInput.
  void StartThread(std::string name, ThreadBody body);
  void StartLoop(std::string name, Loop loop);

  // Only the first request counts. Returns OK, except that an error reported after Join is handed
  // back, since nobody else would see it.
  absl::Status RequestStop(const absl::Status& reason);
  void RequestStop() { RequestStop(absl::OkStatus()).IgnoreError(); }

  bool ShouldStop() const;
  // Returns false if no stop was requested within `timeout`.
  bool WaitForStop(absl::Duration timeout = absl::InfiniteDuration()) const;
  // The first error, if there is one.
  absl::Status status() const;

  // Calls `callback` once with that status, in the order of registration: on the thread that
  // requests the stop, or here if there has been one. For waking threads that are blocked.
  void OnStop(std::function<void(const absl::Status&)> callback);

  // Waits for the threads: without limit until a stop is requested, then for the grace period.
  // Returns the first error; failing that, DeadlineExceeded with the names of the threads that
  // still run.
  absl::Status Join();

  // A thread that Join gave up on is left to run, and keeps alive its body and whatever was given
  // to KeepAlive. What it refers to beyond those is the caller's to keep.
  void KeepAlive(std::shared_ptr<const void> object);
  // The names of such threads that still run, in words; empty if there is none.
  std::string LiveThreads() const;

  // Forgets the stop and its error, so that new threads can be started.
  void ClearStop();

 private:
  struct Shared;
  explicit Coordinator(std::shared_ptr<Shared> shared);

  const std::shared_ptr<Shared> shared_;
  const bool is_owner_;
};

}  // namespace convoy
