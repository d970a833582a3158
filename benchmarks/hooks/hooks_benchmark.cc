// convoy-bench-hooks: the cost of an empty step, alone or under mpirun. The default hooks run as in
// any training with a run directory, so every hundredth step writes its metrics.
#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>

#include "absl/strings/str_format.h"
#include "convoy/core/version.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/temp_directory.h"

namespace {

constexpr int kStepsPerRound = 50'000;

void Measure(const char* what, convoy::SessionInterface& session, const convoy::Op<double>& train) {
  std::array<double, 7> rounds{};
  for (double& round : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kStepsPerRound; ++i) convoy::ThrowIfFailed(session.Run(train).status());
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    round = time.count() / kStepsPerRound;
  }
  convoy::ThrowIfFailed(session.Close());
  std::ranges::sort(rounds);
  const convoy::Job& job = session.raw().job();
  if (!job.is_chief()) return;
  absl::PrintF("%d rank(s), %s: %.2f us a step (median of %d rounds, %.2f to %.2f)\n", job.size(),
               what, rounds[rounds.size() / 2], rounds.size(), rounds.front(), rounds.back());
}

absl::Status Compare(convoy::Job& job, const convoy::test::TempDirectory& run_dir) {
  convoy::Scaffold scaffold(job);
  const auto train = scaffold.AddTrainOp("loss", [] { return 1.0; });

  auto bare = convoy::RecoverableSession::Create(scaffold).value();
  Measure("no hooks", bare, train);
  auto usual = convoy::MonitoredTrainingSession(scaffold,
                                                {.run_dir = run_dir.path(), .last_step = 1'000'000})
                   .value();
  Measure("default hooks", usual, train);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string flag = argc > 1 ? argv[1] : "";
  if (flag.empty()) {
    const convoy::test::TempDirectory run_dir;  // Outlives the job, which keeps its status there.
    return convoy::Main([&](convoy::Job& job) { return Compare(job, run_dir); });
  }
  if (flag == "--version") {
    std::cout << "convoy-bench-hooks " << convoy::Version() << '\n';
    return 0;
  }
  (flag == "--help" ? std::cout : std::cerr)
      << "Usage: [mpirun -n RANKS] convoy-bench-hooks\nTimes an empty step, with and without the "
         "default hooks.\n";
  return flag == "--help" ? 0 : 2;
}
