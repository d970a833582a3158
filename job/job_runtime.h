// The implementation of Job. It owns the rank's world, communicators, GPU and failure protocol.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "collectives/internal/world.h"
#include "control/internal/failure_protocol.h"
#include "core/internal/failure.h"
#include "job/internal/job_services.h"

namespace convoy {

class Gpu;

class JobRuntime final : public JobServices {
 public:
  // Joins the job as a rank that is a process. Every rank calls it.
  static absl::StatusOr<std::shared_ptr<JobRuntime>> Join(JobOptions options);

  // Call Join or JoinAsThread instead. `protocol` is null for a rank that is a thread.
  JobRuntime(std::unique_ptr<World> world, std::unique_ptr<FailureProtocol> protocol,
             JobOptions options, std::shared_ptr<FileSystem> file_system);

  FileSystem& file_system() const override { return *file_system_; }
  Vitals& vitals() const override { return *protocol_->vitals(); }
  void ShareVitals() override { protocol_->ShareVitals(); }
  std::atomic<bool>& threads_stopped() override { return threads_stopped_; }
  std::shared_ptr<CurrentFailure> failure() const override { return protocol_->failure(); }
  absl::Status Locate(const absl::Status& status, absl::string_view place) const override;
  void ReportFailure(const absl::Status& error) override;
  absl::Status AgreeOnFailure(const absl::Status& error) override;
  bool Recover(absl::Duration timeout) override;
  void MarkPreempted() override { preempted_ = true; }
  std::set<std::filesystem::path>& abandoned_runs() override { return abandoned_runs_; }
  TrainingTimes& training_times() override { return training_times_; }
  void SuggestComputeThreads(int threads) override;
  GpuReading ReadGpuSensors() override;
  std::shared_ptr<Loan>& loan() override { return loan_; }
  void AwaitAtFinish(std::weak_ptr<std::function<absl::Status()>> wait) override;
  Background background() const override;
  std::weak_ptr<BackgroundWork>& background_work() override { return background_work_; }

  // These implement the methods of Job.
  const Placement& placement() const { return world_->placement(); }
  Logger& log() const { return *options_.logger; }
  Clock& clock() const { return *options_.clock; }
  Communicator& communicator() { return communicators_->training; }
  int Finish(const absl::Status& outcome);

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
  // Ends the GPU transport. `together` says that all ranks are doing so at a clean end. If it is
  // false, the communicator must have been aborted first.
  void DisconnectGpu(bool together);

  const std::unique_ptr<World> world_;
  const JobOptions options_;
  const std::shared_ptr<FileSystem> file_system_;
  const bool is_process_;  // False if the rank is a thread, and shares its process with others.
  const std::unique_ptr<FailureProtocol> protocol_;
  std::atomic<int> compute_threads_;
  std::atomic<bool> threads_stopped_ = false;
  bool has_chosen_threads_ = false;
  bool has_chosen_device_ = false;
  std::shared_ptr<Gpu> gpu_;
  std::optional<std::unique_ptr<GpuSensors>> sensors_;  // It holds null if they failed to open.
  std::optional<Communicators> communicators_;
  std::shared_ptr<Cancellation> background_interrupt_;
  std::weak_ptr<BackgroundWork> background_work_;
  TrainingTimes training_times_{};
  std::shared_ptr<Loan> loan_;
  std::vector<std::weak_ptr<std::function<absl::Status()>>> awaited_at_finish_;
  std::set<std::filesystem::path> abandoned_runs_;
  bool preempted_ = false;
  std::optional<int> exit_code_;
};

}  // namespace convoy
