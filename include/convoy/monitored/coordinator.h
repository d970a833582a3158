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

// Options of a Coordinator.
struct CoordinatorOptions {
  // How long Coordinator::Join waits for the threads once a stop has been requested.
  absl::Duration grace_period = absl::Seconds(120);
  // Whether Coordinator::Join succeeds even if threads still run after the grace period.
  bool ignore_live_threads = false;
  // Whether a thread's EndOfInput stops the group without an error.
  bool end_of_input_is_clean = true;
  // If set, and the program links convoy::torch, libtorch's random ops on each thread draw from a
  // private generator. Its seed is derived from this one, the thread's name and its start order.
  std::optional<uint64_t> seed;
};

// Starts a group of threads, stops them together, and keeps the first error among them. It is
// thread-safe, but a thread of the group must not call Join.
class Coordinator {
 public:
  // The function that a thread runs. It should use the coordinator that it is passed, which stays
  // valid for as long as the thread runs.
  using ThreadBody = std::function<absl::Status(Coordinator&)>;

  // A periodic task for StartLoop.
  struct Loop {
    // Called once, before the first call of `run`. Optional.
    ThreadBody start;
    // Called repeatedly until a stop is requested.
    ThreadBody run;
    // Called once after the stop, unless `start` or `run` has failed. Optional.
    ThreadBody stop;
    // The time from the start of one call of `run` to the next. Missed calls are made up for.
    absl::Duration interval = absl::ZeroDuration();
  };

  explicit Coordinator(CoordinatorOptions options = {});
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  // Requests a stop, and joins the threads.
  ~Coordinator();

  // Runs `body` on a new thread, which errors refer to by `name`. If the body returns or throws an
  // error, a stop is requested. The error is kept even after an earlier stop without an error,
  // unless it is Cancelled or EndOfInput.
  void StartThread(std::string name, ThreadBody body);
  // Runs `loop` on a new thread, as StartThread does.
  void StartLoop(std::string name, Loop loop);

  // Asks all threads to stop, with `reason` as the group's error unless it is OK. Only the first
  // request counts. Returns OK, except after Join: an error is then returned to the caller, since
  // nobody else would see it.
  absl::Status RequestStop(const absl::Status& reason);
  // Asks all threads to stop, without an error.
  void RequestStop() { RequestStop(absl::OkStatus()).IgnoreError(); }

  // Whether a stop has been requested. Threads should check it regularly.
  bool ShouldStop() const;
  // Blocks until a stop is requested or `timeout` has passed, and returns ShouldStop().
  bool WaitForStop(absl::Duration timeout = absl::InfiniteDuration()) const;
  // The group's first error, or OK.
  absl::Status status() const;

  // Registers a callback for the stop, for example to wake a blocked thread. Callbacks are called
  // once, with status(), in the order of registration, on the thread that requests the stop. If the
  // stop has already happened, `callback` is called at once.
  void OnStop(std::function<void(const absl::Status&)> callback);

  // Waits for the threads: without limit until a stop is requested, and then for the grace period.
  // Returns the first error. If there is none but threads still run, it returns DeadlineExceeded
  // with their names.
  absl::Status Join();

  // Keeps `object` alive for threads that outlast the grace period. Such a thread is left running,
  // and holds on to its body and to these objects. The caller must keep alive anything else that
  // the thread refers to.
  void KeepAlive(std::shared_ptr<const void> object);
  // The names of the threads that outlasted the grace period and still run, as text for a message.
  // Empty if there are none.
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
