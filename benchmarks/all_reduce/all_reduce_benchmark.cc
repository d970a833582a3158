// convoy's all-reduce beside MPI_Allreduce, in turns within one job: a sum of floats, in place.
#include <malloc.h>
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <limits>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "benchmarks/arguments.h"
#include "convoy/session_manager/job.h"

namespace {

constexpr const char* kUsage =
    "mpirun -n RANKS convoy-bench-all-reduce [ROUNDS [BYTES...]]\n"
    "Prints a line of JSON for each size. By default, 21 rounds of 8 bytes to 64 MiB.";
constexpr double kSecondsPerTurn = 0.004;

struct Contestant {
  std::string name;
  std::function<void(std::span<float>)> sum;
};

Contestant MpiOn(MPI_Comm comm, std::string name) {
  return {std::move(name), [comm](std::span<float> data) {
            MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT,
                          MPI_SUM, comm);
          }};
}

// MPI's own choice, then each algorithm that Open MPI can be told to use. A communicator keeps the
// one that was set when it was made.
std::vector<Contestant> MpiAlgorithms() {
  std::vector<Contestant> algorithms = {MpiOn(MPI_COMM_WORLD, "default")};
  int threading = 0;
  int index = 0;
  int count = 0;
  MPI_T_cvar_handle setting = MPI_T_CVAR_HANDLE_NULL;
  MPI_T_init_thread(MPI_THREAD_MULTIPLE, &threading);
  if (MPI_T_cvar_get_index("coll_tuned_allreduce_algorithm", &index) == MPI_SUCCESS &&
      MPI_T_cvar_handle_alloc(index, nullptr, &setting, &count) == MPI_SUCCESS) {
    int number = 3;
    for (const char* name : {"recursive doubling", "ring", "segmented ring", "Rabenseifner"}) {
      if (MPI_T_cvar_write(setting, &number) != MPI_SUCCESS) break;
      MPI_Comm comm = MPI_COMM_NULL;
      MPI_Comm_dup(MPI_COMM_WORLD, &comm);
      algorithms.push_back(MpiOn(comm, name));
      ++number;
    }
    MPI_T_cvar_handle_free(&setting);
  }
  MPI_T_finalize();
  return algorithms;
}

double Largest(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

// What this host's network interfaces have sent, packet headers included.
double BytesSent() {
  constexpr int kSentColumn = 8;
  std::ifstream table("/proc/self/net/dev");
  double total = 0;
  for (std::string line; std::getline(table, line);) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos || line.substr(0, colon).ends_with(" lo")) continue;
    std::istringstream columns(line.substr(colon + 1));
    total += std::vector<double>(std::istream_iterator<double>(columns), {}).at(kSentColumn);
  }
  return total;
}

// Leaves zeros, which stay the same however often they are summed.
void CheckSum(const convoy::Job& job, const Contestant& contestant, std::span<float> data) {
  const auto term = [](size_t i, int factor) { return static_cast<float>((i % 251 + 1) * factor); };
  for (size_t i = 0; i < data.size(); ++i) data[i] = term(i, job.rank() + 1);
  contestant.sum(data);
  for (size_t i = 0; i < data.size(); ++i) {
    if (data[i] != term(i, job.size() * (job.size() + 1) / 2)) {
      throw std::runtime_error(absl::StrFormat("%s: a wrong sum at %d.", contestant.name, i));
    }
  }
  std::ranges::fill(data, 0.0F);
}

// Of one call, on the slowest rank.
double Seconds(const Contestant& contestant, std::span<float> data, int calls) {
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) contestant.sum(data);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return Largest(time.count()) / calls;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Of one call, on the host that sends most. A median, since TCP now and then sends data twice.
double Traffic(const Contestant& contestant, std::span<float> data) {
  std::vector<double> calls(5);
  for (double& sent : calls) {
    const double before = BytesSent();
    Seconds(contestant, data, 1);
    sent = Largest(BytesSent() - before);
  }
  return Median(calls);
}

const Contestant& Fastest(const std::vector<Contestant>& contestants, std::span<float> data,
                          int calls) {
  std::vector<double> best(contestants.size(), std::numeric_limits<double>::infinity());
  for (int round = 0; round < 3; ++round) {
    for (size_t i = 0; i < best.size(); ++i) {
      best[i] = std::min(best[i], Seconds(contestants[i], data, calls));
    }
  }
  return contestants[std::ranges::min_element(best) - best.begin()];
}

absl::Status Compare(convoy::Job& job, int64_t rounds, std::span<const int64_t> sizes) {
  const Contestant ours = {"convoy", [&](std::span<float> data) {
                             convoy::ThrowIfFailed(job.communicator().AllReduce(data).Wait());
                           }};
  const std::vector<Contestant> algorithms = MpiAlgorithms();
  const Contestant& plain = algorithms.front();
  for (const int64_t bytes : sizes) {
    std::vector<float> data(bytes / sizeof(float));
    CheckSum(job, ours, data);
    CheckSum(job, plain, data);
    const int calls = 1 + static_cast<int>(kSecondsPerTurn / Seconds(plain, data, 3));
    const Contestant& tuned = Fastest(algorithms, data, calls);
    CheckSum(job, tuned, data);

    std::vector<double> our_seconds;
    std::vector<double> plain_seconds;
    std::vector<double> tuned_seconds;
    for (int64_t round = 0; round < rounds; ++round) {
      plain_seconds.push_back(Seconds(plain, data, calls));
      our_seconds.push_back(Seconds(ours, data, calls));
      tuned_seconds.push_back(Seconds(tuned, data, calls));
    }
    const double we_sent = Traffic(ours, data);
    const double plain_sent = Traffic(plain, data);
    if (!job.is_chief()) continue;
    absl::PrintF(R"({"bytes": %d, "algorithm": "%s", "convoy_sent": %.0f, "plain_sent": %.0f, )"
                 R"("convoy": [%s], "plain": [%s], "tuned": [%s]})"
                 "\n",
                 bytes, tuned.name, we_sent, plain_sent, absl::StrJoin(our_seconds, ", "),
                 absl::StrJoin(plain_seconds, ", "), absl::StrJoin(tuned_seconds, ", "));
    absl::FPrintF(stderr, "%9d bytes, in us: convoy %9.2f, MPI %9.2f, tuned %9.2f (%s)\n", bytes,
                  1e6 * Median(our_seconds), 1e6 * Median(plain_seconds),
                  1e6 * Median(tuned_seconds), tuned.name);
  }
  return absl::OkStatus();
}

// NOLINTBEGIN(concurrency-mt-unsafe): there is one thread.
void TuneMpi() {
  // MPI_Allreduce allocates a buffer in each call, which must not cost it fresh pages.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  setenv("OMPI_MCA_coll_tuned_use_dynamic_rules", "1", /*overwrite=*/0);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

int main(int argc, char** argv) {
  auto counts = bench::Counts(argc, argv);
  if (!counts) return bench::Answer(argc, argv, "convoy-bench-all-reduce", kUsage);
  if (counts->empty()) counts->push_back(21);
  if (counts->size() == 1) {
    counts->insert(counts->end(),
                   {8, 1 << 10, 8 << 10, 64 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20});
  }
  TuneMpi();
  return convoy::Main([&](convoy::Job& job) {
    if (job.size() == 1) return absl::InvalidArgumentError("Start two ranks or more with mpirun.");
    return Compare(job, counts->front(), std::span(*counts).subspan(1));
  });
}
