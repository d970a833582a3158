#include "session_manager/job_runtime.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/str_format.h"
#include "collectives/engine.h"
#include "core/environment.h"
#include "core/errors.h"
#include "core/stderr_logger.h"

namespace convoy {
namespace {

JobOptions WithDefaults(JobOptions options, int rank) {
  if (!options.logger) options.logger = MakeStderrLogger(rank);
  if (!options.clock) options.clock = MakeSystemClock();
  return options;
}

int DefaultComputeThreads(const Placement& placement) {
  const int share = std::min(placement.own_cores, placement.host_cores / placement.local_size);
  return std::max(1, IntFromEnvironment("OMP_NUM_THREADS").value_or(share));
}

}  // namespace

JobRuntime::JobRuntime(std::unique_ptr<World> world, JobOptions options,
                       std::shared_ptr<FileSystem> file_system)
    : world_(std::move(world)),
      options_(WithDefaults(std::move(options), placement().rank)),
      file_system_(std::move(file_system)),
      protocol_(*world_, log()),
      compute_threads_(DefaultComputeThreads(placement())) {
  Connect();
}

absl::Status JobRuntime::Locate(const absl::Status& status, absl::string_view place) const {
  if (status.ok()) return status;
  Location location{
      .rank = placement().rank, .host = placement().host, .place = std::string(place)};
  if (const int64_t step = step_; step >= 0) location.step = step;
  return convoy::Locate(status, location);
}

void JobRuntime::ReportFailure(const absl::Status& error) {
  // An end of input that comes this far was met where nothing can stop cleanly.
  protocol_.Report(Locate(
      IsEndOfInput(error)
          ? absl::OutOfRangeError("The input ended outside a session's run, where it cannot stop "
                                  "training cleanly. Read it in an op, and call Close at the end.")
          : error));
}

absl::Status JobRuntime::AgreeOnFailure(const absl::Status& error) {
  ReportFailure(error);
  return protocol_.AwaitVerdict();
}

bool JobRuntime::Recover(absl::Duration timeout) {
  Disconnect(failure()->reason());
  if (!protocol_.AskForRetry(timeout)) return false;
  set_step(std::nullopt);
  Connect();
  return true;
}

int JobRuntime::Finish(const absl::Status& outcome) {
  if (exit_code_) return *exit_code_;
  std::fflush(nullptr);  // A failing peer may get this process killed.
  absl::Status status = outcome;
  if (status.ok()) status = communicator().engine().Regroup("the end of the job");
  if (!status.ok()) {
    status = AgreeOnFailure(status);
    const bool is_own = !IsLocated(outcome) && !IsEndOfInput(outcome);
    protocol_.Leave(is_own ? std::string(outcome.message()) : "");
  }
  Disconnect(absl::FailedPreconditionError("The job has finished."));
  protocol_.StopListening();
  world_->Leave(/*together=*/status.ok());
  exit_code_ = ExitCode(status);
  return *exit_code_;
}

void JobRuntime::set_compute_threads(int threads) {
  compute_threads_ = std::max(1, threads);
  if (threads > placement().own_cores) {
    log().Warning(absl::StrFormat(
        "%d compute threads share the %d core(s) that this rank may use. Use fewer threads, or, if "
        "mpirun has bound the rank, pass it --bind-to none.",
        threads, placement().own_cores));
  }
  ChooseBackgroundProgress();
}

void JobRuntime::Connect() {
  Connection connection = world_->Connect();
  background_interrupt_ = std::make_shared<Cancellation>();
  communicator_ = Communicator(std::make_shared<CollectiveEngine>(std::move(connection.training),
                                                                  failure(), vitals_->activity()));
  background_communicator_ = Communicator(std::make_shared<CollectiveEngine>(
      std::move(connection.background), background_interrupt_, vitals_->activity()));
  ChooseBackgroundProgress();
}

void JobRuntime::Disconnect(const absl::Status& reason) {
  for (const Communicator* communicator : {&*communicator_, &*background_communicator_}) {
    communicator->engine().Abort(reason);
    communicator->engine().SetBackgroundProgress(false);
  }
}

// Where every core computes and no network is involved, a thread could only take time from the
// backward pass.
void JobRuntime::ChooseBackgroundProgress() {
  const Placement& at = placement();
  const bool has_spare_core =
      at.own_cores > compute_threads_ && at.host_cores >= at.local_size * (compute_threads_ + 1);
  communicator().engine().SetBackgroundProgress(at.size > 1 &&
                                                (at.local_size < at.size || has_spare_core));
}

}  // namespace convoy
