#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/training_times.h"
#include "collectives/world.h"
#include "convoy/session_manager/job.h"
#include "core/cancellation.h"
#include "core/file_system.h"
#include "session_manager/failure_protocol.h"
#include "session_manager/vitals.h"

namespace convoy {

class Gpu;

// What stands behind a Job. Shared, so that a thread which outlasts the Job still finds it.
class JobRuntime : public std::enable_shared_from_this<JobRuntime> {
 public:
  // For a rank that is a process. Every rank calls it.
  static absl::StatusOr<std::shared_ptr<JobRuntime>> Join(JobOptions options);

  // For a rank that is a thread, which hears no signals and keeps no status. Every rank calls it.
  JobRuntime(std::unique_ptr<World> world, JobOptions options,
             std::shared_ptr<FileSystem> file_system = MakePosixFileSystem());
  // Use Join. `protocol` may be null for a thread.
  JobRuntime(std::unique_ptr<World> world, std::unique_ptr<FailureProtocol> protocol,
             JobOptions options, std::shared_ptr<FileSystem> file_system);

  // Thread-safe, down to ReportFailure.
  const Placement& placement() const { return world_->placement(); }
  Logger& log() const { return *options_.logger; }
  Clock& clock() const { return *options_.clock; }
  FileSystem& file_system() const { return *file_system_; }
  ActivityTracker& activity() const { return *vitals().activity(); }
  Vitals& vitals() const { return *protocol_->vitals(); }
  void ShareVitals() { protocol_->ShareVitals(); }
  // For a change to what a preemption would lose. See Heartbeat::current_checkpoint.
  void ShareVitalsIfPreempting() {
    if (vitals().preempting()) ShareVitals();
  }

  // Cancelled by the first error of the current attempt, on any rank.
  std::shared_ptr<Cancellation> failure() const { return protocol_->failure(); }

  // The step that this rank is making, or has last made. It goes into errors.
  void set_step(std::optional<int64_t> step) {
    vitals().set_step(step);
    ShareVitalsIfPreempting();
  }
  absl::Status Locate(const absl::Status& status, absl::string_view place = {}) const;

  // Whether the session's threads have been told to stop, so that no more input will come of them.
  bool threads_stopped() const { return threads_stopped_; }
  void set_threads_stopped(bool stopped) { threads_stopped_ = stopped; }

  // Fails the attempt on every rank. Does not wait.
  void ReportFailure(const absl::Status& error);

  // The rest is for the training thread. Reports `error`, and returns the first of all ranks.
  absl::Status AgreeOnFailure(const absl::Status& error);

  // Every rank calls it, after a failure, when nothing uses the communicators. Returns whether all
  // have; then a new attempt has begun, with new communicators.
  bool Recover(absl::Duration timeout);

  // The ranks have agreed that training stopped early: the job will not count as finished.
  void MarkPreempted() { preempted_ = true; }

  // A session's vote advances them, and checkpoints hold the chief's.
  TrainingTimes& training_times() { return training_times_; }

  // Has Finish call `wait` while its owner keeps it, and fail the job if it fails.
  void AwaitAtFinish(std::weak_ptr<std::function<absl::Status()>> wait);

  int Finish(const absl::Status& outcome);

  Communicator& communicator() { return *communicator_; }
  // For one other thread. A failure does not interrupt it; `background_interrupt` does.
  Communicator& background_communicator() { return *background_communicator_; }
  std::shared_ptr<Cancellation> background_interrupt() const { return background_interrupt_; }

  absl::Status ChooseDevice(DeviceChoice choice, absl::string_view obstacle);
  std::optional<int> gpu() const;

  int compute_threads() const { return compute_threads_; }
  void set_compute_threads(int threads);

 private:
  void Connect();
  void Disconnect(const absl::Status& reason);
  void ChooseBackgroundProgress();
  absl::Status ConnectGpu();
  absl::Status AwaitGpu();
  // Unless all ranks end it `together`, the communicator must have been aborted.
  void DisconnectGpu(bool together);

  const std::unique_ptr<World> world_;
  const JobOptions options_;
  const std::shared_ptr<FileSystem> file_system_;
  const std::unique_ptr<FailureProtocol> protocol_;
  std::atomic<int> compute_threads_;
  std::atomic<bool> threads_stopped_ = false;
  bool has_chosen_device_ = false;
  std::shared_ptr<Gpu> gpu_;
  std::optional<Communicator> communicator_;
  std::optional<Communicator> background_communicator_;
  std::shared_ptr<Cancellation> background_interrupt_;
  TrainingTimes training_times_{};
  std::vector<std::weak_ptr<std::function<absl::Status()>>> awaited_at_finish_;
  bool preempted_ = false;
  std::optional<int> exit_code_;
};

Job MakeJob(std::shared_ptr<JobRuntime> runtime);
JobRuntime& RuntimeOf(const Job& job);

}  // namespace convoy
