// One rank's membership in a distributed job.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "convoy/collectives/communicator.h"
#include "convoy/core/clock.h"
#include "convoy/core/logger.h"
#include "convoy/core/status.h"

namespace convoy {

class JobRuntime;
class JobServices;

struct JobOptions {
  // The job's run directory, unless `convoy run` or CONVOY_RUN_DIR gives one.
  std::filesystem::path default_run_dir;
  std::shared_ptr<Logger> logger;  // Default: standard error.
  std::shared_ptr<Clock> clock;    // Default: the system's.

  // For a program that has started MPI itself, with MPI_THREAD_MULTIPLE: `MPI_Comm_c2f` of the
  // communicator whose ranks make the job. convoy works on duplicates of it, and leaves
  // MPI_Finalize to the program. Default: all ranks of MPI_COMM_WORLD.
  std::optional<int> mpi_communicator;
};

enum class DeviceChoice : uint8_t {
  kAuto,  // GPUs, unless no rank can use one.
  kCpu,
  kCuda,
};

// Knows the ranks, and carries errors between them outside the data path: the first error on any
// rank interrupts every rank's waits, and is the one that all of them report.
//
// Join before anything slow, and once per process unless the program has started MPI itself. The
// Job must outlive, and not move under, whatever is given a reference to it. Only log() and clock()
// and the const methods are thread-safe.
class Job {
 public:
  // Every rank calls it. Without mpirun or srun the job is this process alone, and MPI is not
  // started. Fails if MPI sees another number of ranks than the launcher started.
  //
  // From here on a watchdog runs; SIGTERM, SIGUSR1 and a first SIGINT make a session or a Saver's
  // loop save and stop, and SIGUSR2 makes it save. A signal that the program already handles or
  // ignores is left alone.
  static absl::StatusOr<Job> Join(JobOptions options = {});

  Job(Job&& other) noexcept;
  Job& operator=(Job&& other) = delete;
  ~Job();  // Calls Finish if nobody has.

  int rank() const;
  int size() const;
  bool is_chief() const { return rank() == 0; }
  int local_rank() const;  // Among the ranks of this host.
  int local_size() const;
  const std::string& host() const;

  // Every rank calls it, once, with the same choice, before it uses a GPU. Gives each rank the GPU
  // of its local rank, makes that the calling thread's current device, and connects the GPUs with
  // NCCL. The chief logs what was chosen, and why. Fails on all ranks if only some have a GPU, or
  // two would share one. `obstacle` is why the program's engine cannot use a GPU, if it cannot.
  absl::Status ChooseDevice(DeviceChoice choice = DeviceChoice::kAuto,
                            absl::string_view obstacle = {});
  // This rank's GPU, as cudaSetDevice counts; nothing on the CPU.
  std::optional<int> gpu() const;

  // How many threads this rank should compute with: OMP_NUM_THREADS if set, else the host's cores
  // over its ranks. Set it before building a model; it warns if the rank is bound to fewer cores.
  int compute_threads() const;
  void set_compute_threads(int threads);

  // Says that this rank is getting further. Ops, hooks, collectives and checkpoints do so by
  // themselves; call it inside anything else that may outlast the hang timeout. Cheap.
  void Progress() const;

  // How long this rank may go without progress, from a session's first step until it is closed,
  // before the job fails with a hang. Default: what `convoy run` was given, else 10 minutes.
  void set_hang_timeout(absl::Duration timeout);
  // The same for the time before and after, such as for loading data. Default: likewise, 2 hours.
  void set_startup_timeout(absl::Duration timeout);

  // What `convoy run` was given, else CONVOY_RUN_DIR, else JobOptions::default_run_dir. The job's
  // status and verdicts are kept there; if it is empty, in the directory of a Saver.
  std::filesystem::path run_dir() const;

  // For the thread that runs the session. The reference stays good across recoveries.
  Communicator& communicator();
  Logger& log() const;
  Clock& clock() const;

  // Every rank calls it, last, with its own outcome; returns the exit code of the job's outcome.
  // A preemption gives 75 only if a checkpoint holds every step that a session has made, and
  // else 1. After a success it waits for the other ranks. After a failure anywhere the first error
  // is logged, once, and a rank that has not come here within a few seconds has its process ended.
  int Finish(const absl::Status& outcome);

  // For the library.
  explicit Job(std::shared_ptr<JobRuntime> runtime);
  JobServices& services() const;

 private:
  std::shared_ptr<JobRuntime> runtime_;
};

namespace detail {

int RunMain(const std::function<absl::Status(Job&)>& body, JobOptions options);

}  // namespace detail

// Joins the job, calls `body(Job&)`, and finishes the job with the Status that it returns, if any,
// or with what it throws. Returns the exit code.
//
//   int main() { return convoy::Main([](convoy::Job& job) { ... }); }
template <typename Body>
int Main(Body body, JobOptions options = {}) {
  return detail::RunMain([&body](Job& job) { return detail::CallForStatus(body, job); },
                         std::move(options));
}

}  // namespace convoy
