// Starts MPI itself, trains with convoy on a communicator of its own, and goes on using MPI.
// Usage: own_mpi_program halves|whole|nobody [error|hang|term]
// With halves, the even and the odd ranks are a job each. The fault strikes MPI's rank 3 in step 5.
#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "convoy/hooks/monitored_training_session.h"

namespace {

void Strike(const std::string& fault) {
  if (fault == "error") throw std::runtime_error("boom");
  if (fault == "term" && std::raise(SIGTERM) != 0) throw std::runtime_error("No signal");
  while (fault == "hang") pause();
}

// Each step adds up MPI's numbers for the job's ranks.
void AddUpRanks(convoy::Job& job, int world_rank, const std::string& fault) {
  if (fault == "hang" && world_rank % 2 == 1) job.set_hang_timeout(absl::Seconds(2));
  convoy::Scaffold scaffold(job);
  int64_t total = 0;
  scaffold.AddVariable("total", total);
  const auto train = scaffold.AddTrainOp("add", [&](convoy::Step& step) {
    if (world_rank == 3 && step.number() == 5) Strike(fault);
    int64_t sum = world_rank;
    convoy::ThrowIfFailed(step.communicator().AllReduce(sum).Wait());
    total += sum;
  });
  convoy::ThrowIfFailed(convoy::Train(scaffold, train, {.last_step = 100}));
  if (job.is_chief()) std::cout << absl::StrCat(job.size(), " ranks total ", total, "\n");
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string fault = arguments.size() > 1 ? arguments[1] : "";
  int threading = 0;
  int rank = 0;
  int size = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  int color = arguments.at(0) == "halves" ? rank % 2 : 0;
  if (arguments.at(0) == "nobody") color = MPI_UNDEFINED;
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, color, rank, &own);

  const int code = convoy::Main([&](convoy::Job& job) { AddUpRanks(job, rank, fault); },
                                {.mpi_communicator = MPI_Comm_c2f(own)});

  std::vector<int> codes(size);
  MPI_Allgather(&code, 1, MPI_INT, codes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  if (rank == 0) std::cout << absl::StrCat("codes ", absl::StrJoin(codes, " "), "\n") << std::flush;
  if (own != MPI_COMM_NULL) MPI_Comm_free(&own);
  MPI_Finalize();
  return code;
}
