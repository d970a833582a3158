// Counts what each rank sends besides gradients, in a session with the default hooks whose model
// is empty. compare.py makes MPI use TCP, so that the kernel counts its traffic.
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "convoy/collectives/gradient_sync.h"
#include "convoy/hooks/monitored_training_session.h"

namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kUsage =
    "mpirun -n RANKS convoy-bench-scale NEW_RUN_DIR STEPS\nEach rank prints a line of JSON.";
constexpr int kWarmUp = 5;
// Long enough that 32 ranks on two cores keep the pace.
constexpr std::chrono::milliseconds kStepTime{100};

// NOLINTBEGIN(*-avoid-non-const-global-variables): a wrapped system call has no other place.
std::atomic<int64_t> control_messages = 0;
std::atomic<int64_t> control_bytes = 0;
// NOLINTEND(*-avoid-non-const-global-variables)

double SecondsOn(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(time));
}

struct Counters {
  double seconds = SecondsOn(CLOCK_MONOTONIC);
  double helper_seconds = SecondsOn(CLOCK_PROCESS_CPUTIME_ID) - SecondsOn(CLOCK_THREAD_CPUTIME_ID);
  int64_t own_messages = control_messages;
  int64_t own_bytes = control_bytes;
  // Of all TCP sockets, the control channel's included.
  int64_t segments = 0;
  int64_t bytes = 0;
};

Counters Count() {
  Counters counters;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    tcp_info info{};
    socklen_t size = sizeof(info);
    if (getsockopt(std::stoi(entry.path().filename()), IPPROTO_TCP, TCP_INFO, &info, &size) == 0) {
      counters.segments += info.tcpi_data_segs_out - info.tcpi_total_retrans;
      counters.bytes += static_cast<int64_t>(info.tcpi_bytes_sent - info.tcpi_bytes_retrans);
    }
  }
  return counters;
}

absl::Status Measure(convoy::Job& job, const std::filesystem::path& run_dir, int64_t steps) {
  job.set_compute_threads(1);
  std::vector<float> gradient;  // Empty, so that its bucket is only a header.
  convoy::GradientSync sync({convoy::TensorView(gradient).spec()});
  convoy::Scaffold scaffold(job);
  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    sync.Begin(step.communicator());
    sync.SetReady(0, gradient);
    convoy::ThrowIfFailed(sync.Finish().status());
    return 1.0;
  });
  auto session = convoy::MonitoredTrainingSession(scaffold, {.run_dir = run_dir}).value();
  const auto make_steps = [&](int64_t count) {
    const Clock::time_point start = Clock::now();
    for (int64_t step = 1; step <= count; ++step) {
      convoy::ThrowIfFailed(session.Run(train).status());
      std::this_thread::sleep_until(start + (step * kStepTime));
    }
  };

  make_steps(kWarmUp);
  const Counters before = Count();
  make_steps(steps);
  const Counters after = Count();
  const int64_t own_messages = after.own_messages - before.own_messages;
  const int64_t own_bytes = after.own_bytes - before.own_bytes;
  absl::PrintF(R"({"rank": %d, "steps": %d, "seconds": %f, "helper_ms": %f, )"
               R"("control_messages": %d, "control_bytes": %d, )"
               R"("mpi_messages": %d, "mpi_bytes": %d})"
               "\n",
               job.rank(), steps, after.seconds - before.seconds,
               1e3 * (after.helper_seconds - before.helper_seconds), own_messages, own_bytes,
               after.segments - before.segments - own_messages,
               after.bytes - before.bytes - own_bytes);
  return session.Close();
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" ssize_t __real_send(int socket, const void* data, size_t size, int flags);

extern "C" ssize_t __wrap_send(int socket, const void* data, size_t size, int flags) {
  const ssize_t sent = __real_send(socket, data, size, flags);
  if (sent > 0) {
    ++control_messages;
    control_bytes += sent;
  }
  return sent;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main(int argc, char** argv) {
  const auto counts = bench::Counts(argc, argv, 2);
  if (!counts || counts->size() != 1)
    return bench::Answer(argc, argv, "convoy-bench-scale", kUsage);
  return convoy::Main([&](convoy::Job& job) { return Measure(job, argv[1], counts->front()); });
}
