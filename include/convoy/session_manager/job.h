// A process's membership in a distributed job, and Main, with which a program starts.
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

// Options of Main and Job::Join.
struct JobOptions {
  // The job's run directory, unless `convoy run` or the variable CONVOY_RUN_DIR gives one.
  std::filesystem::path default_run_dir;
  // Where this rank's log messages go. Defaults to standard error.
  std::shared_ptr<Logger> logger;
  // The job's source of time. Defaults to MakeSystemClock().
  std::shared_ptr<Clock> clock;

  // The MPI communicator whose ranks form the job, as `MPI_Comm_c2f` returns it. Set it only in a
  // program that has started MPI itself, with MPI_THREAD_MULTIPLE. convoy works on duplicates of
  // the communicator, and leaves MPI_Finalize to the program. Defaults to MPI_COMM_WORLD.
  std::optional<int> mpi_communicator;
};

// The kind of device that a job computes on. See Job::ChooseDevice.
enum class DeviceChoice : uint8_t {
  kAuto,  // Use GPUs, unless no rank can use one.
  kCpu,   // Use the CPU, even where there are GPUs.
  kCuda,  // Use GPUs, and fail if a rank cannot.
};

// One process's membership in a distributed job. Each process is a rank; rank 0 is the chief, and
// the others are workers. The job also carries errors between ranks, apart from the collectives:
// the first error on any rank interrupts every rank's waits, and is the one that all ranks report.
//
// Most programs get their Job from Main. It must outlive everything that holds a reference to it,
// and must not be moved while they do. Only the const methods are thread-safe.
class Job {
 public:
  // Joins the job. Every rank calls it before doing anything slow, and only once in a process
  // unless the program has started MPI itself. Without mpirun or srun, the job is this process
  // alone and MPI is not started. Fails if MPI sees another number of ranks than the launcher
  // started.
  //
  // From here on a watchdog detects hangs. SIGTERM, SIGUSR1 and the first SIGINT make a session, or
  // a loop with a Saver, save and stop; SIGUSR2 makes it save and go on. A signal that the program
  // already handles or ignores is left alone.
  static absl::StatusOr<Job> Join(JobOptions options = {});

  Job(Job&& other) noexcept;
  Job& operator=(Job&& other) = delete;
  // Calls Finish, unless it has been called.
  ~Job();

  // This process's index in the job, from 0 to size() - 1.
  int rank() const;
  // The number of ranks in the job, also known as the world size.
  int size() const;
  // Whether this is rank 0, which initializes the state and writes the metrics.
  bool is_chief() const { return rank() == 0; }
  // This rank's index among the ranks on its host.
  int local_rank() const;
  // The number of ranks on this host.
  int local_size() const;
  // The name of this rank's host.
  const std::string& host() const;

  // Chooses between the CPU and GPUs. Every rank calls it once, with the same choice, before it
  // uses a GPU. Each rank gets the GPU of its local rank as the calling thread's current device,
  // and the GPUs are connected with NCCL. The chief logs what was chosen, and why. A rank that is a
  // process is also bound to the cores and the memory next to its GPU, within the cores that it was
  // started on, unless the variable CONVOY_BIND is "none".
  //
  // Fails on all ranks if only some have a GPU, or if two would share one. If the program's tensor
  // library cannot use a GPU, pass the reason as `obstacle`.
  absl::Status ChooseDevice(DeviceChoice choice = DeviceChoice::kAuto,
                            absl::string_view obstacle = {});
  // The index of this rank's GPU, as cudaSetDevice takes it, or std::nullopt on the CPU.
  std::optional<int> gpu() const;

  // How many threads this rank should compute with. Defaults to OMP_NUM_THREADS, or else to the
  // host's cores divided by its ranks.
  int compute_threads() const;
  // Overrides compute_threads(). Call it before building a model. It warns if the rank is bound to
  // fewer cores.
  void set_compute_threads(int threads);

  // Tells the watchdog that this rank is making progress. Ops, hooks, collectives and checkpoints
  // do so automatically; call it inside any other work that may outlast the hang timeout. It is
  // cheap.
  void Progress() const;

  // Sets how long this rank may go without progress during training, from a session's first step
  // until it is closed, before the job fails with a hang. Defaults to the launcher's
  // --hang-timeout, or 10 minutes.
  void set_hang_timeout(absl::Duration timeout);
  // Sets how long this rank may go without progress outside training, for example while it loads
  // data. Defaults to the launcher's --startup-timeout, or 2 hours.
  void set_startup_timeout(absl::Duration timeout);

  // The run directory that `convoy run` was given, or else CONVOY_RUN_DIR, or else
  // JobOptions::default_run_dir. The job's status and verdicts are kept there. If it is empty, they
  // are kept in a Saver's run directory.
  std::filesystem::path run_dir() const;

  // The job's collectives. Use them only on the thread that runs the session. The reference stays
  // valid across recoveries.
  Communicator& communicator();
  // Call it before writing or freeing tensors that were saved with WriteOptions::lend, on the
  // thread that runs the session. Without `place`, it helps to copy those in host memory, and
  // returns when the save no longer needs them. With `place`, it makes that stream wait for the
  // copies of those on the GPU, and the host goes on. It costs next to nothing if no copy is
  // pending. Saver::Wait and a restore end every loan too.
  absl::Status AwaitLentTensors(const std::optional<OnGpu>& place = std::nullopt);
  // This rank's logger.
  Logger& log() const;
  // The clock from JobOptions::clock, or else the system's.
  Clock& clock() const;

  // Leaves the job, and returns the exit code for the outcome of the whole job. Every rank calls it
  // last, with its own outcome. A preemption gives 75 only if a checkpoint holds every step that a
  // session has run, and 1 otherwise.
  //
  // After a success it waits for the other ranks. After a failure on any rank, the first error is
  // logged once, and the process of a rank that does not call Finish within a few seconds is ended.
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

// Runs a program as one rank of a job, and returns its exit code. It joins the job, calls
// `body(Job&)`, and finishes the job with the Status that `body` returns, if any, or with the
// exception that it throws.
//
//   int main() { return convoy::Main([](convoy::Job& job) { ... }); }
template <typename Body>
int Main(Body body, JobOptions options = {}) {
  return detail::RunMain([&body](Job& job) { return detail::CallForStatus(body, job); },
                         std::move(options));
}

}  // namespace convoy
