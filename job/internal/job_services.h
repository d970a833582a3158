// What the rest of the library may do with a Job beyond its public methods. Get it from
// Job::services(). A thread that may outlive the Job keeps this object alive with
// shared_from_this().
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>

#include "checkpoint/internal/training_times.h"
#include "control/internal/current_failure.h"
#include "control/internal/vitals.h"
#include "convoy/session_manager/job.h"
#include "core/internal/failure.h"
#include "core/internal/file_system.h"
#include "core/internal/gpu_sensors.h"
#include "job/internal/background_work.h"
#include "job/internal/loan.h"

namespace convoy {

class World;

class JobServices : public std::enable_shared_from_this<JobServices> {
 public:
  virtual ~JobServices() = default;

  // The methods from here to ReportFailure are thread-safe.
  virtual FileSystem& file_system() const = 0;
  virtual Vitals& vitals() const = 0;
  ActivityTracker& activity() const { return *vitals().activity(); }

  // Sends the vitals to the arbiter now, without waiting for the arbiter's next pulse.
  virtual void ShareVitals() = 0;
  // Call it after any change to the work that a preemption would lose, so that the arbiter's view
  // is never stale. See Heartbeat::current_checkpoint.
  void ShareVitalsIfPreempting() {
    if (vitals().preempting()) ShareVitals();
  }
  // Records the step that this rank is running or has last run. Error messages include it.
  void set_step(std::optional<int64_t> step) {
    vitals().set_step(step);
    ShareVitalsIfPreempting();
  }

  // The flag that is set once the session's threads have been told to stop, and so will produce no
  // more input.
  virtual std::atomic<bool>& threads_stopped() = 0;

  // Returns the object that holds the job's failure, if any, in the current generation. A recovery
  // replaces that object.
  virtual std::shared_ptr<CurrentFailure> failure() const = 0;
  // Records in `status` that the error arose at `place` on this rank, in the current step. See
  // Locate in core/internal/failure.h.
  virtual absl::Status Locate(const absl::Status& status, absl::string_view place) const = 0;
  // Fails the job on every rank, without waiting for the verdict.
  virtual void ReportFailure(const absl::Status& error) = 0;

  // Only the training thread may call the methods from here on.
  //
  // Reports `error`, waits for the job's verdict and returns it.
  virtual absl::Status AgreeOnFailure(const absl::Status& error) = 0;

  // Every rank calls it after a failure, once nothing uses the communicators any more. Returns
  // whether all ranks have called it within `timeout`. If so, a new generation has begun, with new
  // communicators.
  virtual bool Recover(absl::Duration timeout) = 0;

  // Records that the ranks have agreed to stop early for a preemption, so that the job does not
  // count as finished.
  virtual void MarkPreempted() = 0;

  // The run directories whose last session was left with steps that no checkpoint holds. A job
  // that has any cannot succeed.
  virtual std::set<std::filesystem::path>& abandoned_runs() = 0;

  // Sets Job::compute_threads(), unless the program or OMP_NUM_THREADS has chosen a number.
  virtual void SuggestComputeThreads(int threads) = 0;

  // The time spent in steps. A session's Vote updates it, and a checkpoint stores the chief's.
  virtual TrainingTimes& training_times() = 0;

  // Returns the latest reading of this rank's GPU, which is empty without a GPU or without NVML.
  // The first call starts the sensors, which takes a while. Later calls never wait for the driver.
  virtual GpuReading ReadGpuSensors() = 0;

  // The tensors that are lent to a save, or null. A job has one loan at a time.
  virtual std::shared_ptr<Loan>& loan() = 0;

  // Makes Job::Finish call `wait`, unless its owner has destroyed it by then. An error from `wait`
  // fails the job.
  virtual void AwaitAtFinish(std::weak_ptr<std::function<absl::Status()>> wait) = 0;

  // A second communicator, for use by one background thread. A failure of the job does not
  // interrupt its collectives. Cancelling `interrupt` does.
  struct Background {
    Communicator communicator;
    std::shared_ptr<Cancellation> interrupt;
  };
  virtual Background background() const = 0;
  // The work that has last been started on that communicator. The next must wait for it.
  virtual std::weak_ptr<BackgroundWork>& background_work() = 0;
};

// Creates the Job of a rank that is a thread. Such a job handles no signals and keeps no status
// file. Every rank calls it, each with its own World from MakeThreadWorlds.
Job JoinAsThread(std::unique_ptr<World> world, JobOptions options,
                 std::shared_ptr<FileSystem> file_system = MakePosixFileSystem());

}  // namespace convoy
