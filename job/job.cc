#include "convoy/session_manager/job.h"

#include <exception>
#include <utility>

#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "core/internal/stderr_logger.h"
#include "job/job_runtime.h"

namespace convoy {

absl::StatusOr<Job> Job::Join(JobOptions options) {
  CONVOY_ASSIGN_OR_RETURN(auto runtime, JobRuntime::Join(std::move(options)));
  return Job(std::move(runtime));
}

Job::Job(std::shared_ptr<JobRuntime> runtime) : runtime_(std::move(runtime)) {}

JobServices& Job::services() const { return *runtime_; }

Job::Job(Job&& other) noexcept = default;

Job::~Job() {
  if (!runtime_) return;
  Finish(std::uncaught_exceptions() == 0
             ? absl::OkStatus()
             : absl::UnknownError("An exception destroyed the Job. convoy::Main shows its text."));
}

int Job::rank() const { return runtime_->placement().rank; }
int Job::size() const { return runtime_->placement().size; }
int Job::local_rank() const { return runtime_->placement().local_rank; }
int Job::local_size() const { return runtime_->placement().local_size; }
const std::string& Job::host() const { return runtime_->placement().host; }
absl::Status Job::ChooseDevice(DeviceChoice choice, absl::string_view obstacle) {
  return runtime_->ChooseDevice(choice, obstacle);
}
std::optional<int> Job::gpu() const { return runtime_->gpu(); }
int Job::compute_threads() const { return runtime_->compute_threads(); }
void Job::set_compute_threads(int threads) { runtime_->set_compute_threads(threads); }
void Job::Progress() const { runtime_->activity().Progress(); }
void Job::set_hang_timeout(absl::Duration timeout) {
  runtime_->vitals().set_hang_timeout(timeout);
  runtime_->ShareVitals();
}
void Job::set_startup_timeout(absl::Duration timeout) {
  runtime_->vitals().set_startup_timeout(timeout);
  runtime_->ShareVitals();
}
std::filesystem::path Job::run_dir() const { return runtime_->vitals().settings().run_dir; }
Communicator& Job::communicator() { return runtime_->communicator(); }
absl::Status Job::AwaitLentTensors(const std::optional<OnGpu>& place) {
  std::shared_ptr<Loan>& loan = runtime_->loan();
  if (loan && loan->is_over()) loan.reset();
  return loan ? loan->Await(place) : absl::OkStatus();
}
Logger& Job::log() const { return runtime_->log(); }
Clock& Job::clock() const { return runtime_->clock(); }
int Job::Finish(const absl::Status& outcome) { return runtime_->Finish(outcome); }

int detail::RunMain(const std::function<absl::Status(Job&)>& body, JobOptions options) {
  const std::shared_ptr<Logger> logger = options.logger;
  absl::StatusOr<Job> job = Job::Join(std::move(options));
  if (!job.ok()) {
    (logger ? logger : MakeStderrLogger(0))->Error(job.status().message());
    return ExitCode(job.status());
  }
  return job->Finish(CatchExceptions([&] { return body(*job); }));
}

}  // namespace convoy
