// What the rest of the library may do with a Job beyond its public methods. Get it from
// Job::services(). A thread that may outlast the Job keeps it alive with shared_from_this().
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "checkpoint/internal/training_times.h"
#include "control/internal/current_failure.h"
#include "control/internal/vitals.h"
#include "convoy/session_manager/job.h"
#include "core/internal/failure.h"
#include "core/internal/file_system.h"

namespace convoy {

class World;

class JobServices : public std::enable_shared_from_this<JobServices> {
 public:
  virtual ~JobServices() = default;

  // The methods down to ReportFailure are thread-safe.
  virtual FileSystem& file_system() const = 0;
  virtual Vitals& vitals() const = 0;
  ActivityTracker& activity() const { return *vitals().activity(); }

  // Sends the vitals to the arbiter now, without waiting for its next pulse.
  virtual void ShareVitals() = 0;
  // Call it after a change to what a preemption would lose. See Heartbeat::current_checkpoint.
  void ShareVitalsIfPreempting() {
    if (vitals().preempting()) ShareVitals();
  }
  // The step that this rank is making, or has last made. It goes into errors.
  void set_step(std::optional<int64_t> step) {
    vitals().set_step(step);
    ShareVitalsIfPreempting();
  }

  // Whether the session's threads have been told to stop, so that no more input will come of them.
  virtual std::atomic<bool>& threads_stopped() = 0;

  // The job's failure in the current generation, which lasts until the next recovery.
  virtual std::shared_ptr<CurrentFailure> failure() const = 0;
  // Says that an error arose on this rank, in the current step. See the free function Locate.
  virtual absl::Status Locate(const absl::Status& status, absl::string_view place) const = 0;
  // Fails the job on every rank. It does not wait.
  virtual void ReportFailure(const absl::Status& error) = 0;

  // The rest is for the training thread. This reports `error`, and returns the job's verdict.
  virtual absl::Status AgreeOnFailure(const absl::Status& error) = 0;

  // Every rank calls it after a failure, when nothing uses the communicators. Returns whether all
  // have. If so, a new generation has begun, with new communicators.
  virtual bool Recover(absl::Duration timeout) = 0;

  // The ranks have agreed that training stopped early, so the job will not count as finished.
  virtual void MarkPreempted() = 0;

  // A session's vote advances these times, and checkpoints hold the chief's.
  virtual TrainingTimes& training_times() = 0;

  // Has Job::Finish call `wait`, if its owner still keeps it, and fail the job if it fails.
  virtual void AwaitAtFinish(std::weak_ptr<std::function<absl::Status()>> wait) = 0;

  // A communicator for one other thread. The job's failure does not interrupt it, but `interrupt`
  // does.
  struct Background {
    Communicator communicator;
    std::shared_ptr<Cancellation> interrupt;
  };
  virtual Background background() const = 0;
};

// Makes the Job of a rank that is a thread, which hears no signals and keeps no status file. Every
// rank calls it, with its own of the worlds from MakeThreadWorlds.
Job JoinAsThread(std::unique_ptr<World> world, JobOptions options,
                 std::shared_ptr<FileSystem> file_system = MakePosixFileSystem());

}  // namespace convoy
