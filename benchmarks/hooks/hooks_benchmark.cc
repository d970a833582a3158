// convoy-bench-hooks: the cost of an empty step, alone or under mpirun. The default hooks run as in
// any training with a run directory, so every hundredth step writes its metrics.
#include <chrono>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "benchmarks/arguments.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/temp_directory.h"

namespace {

constexpr const char* kUsage =
    "[mpirun -n RANKS] convoy-bench-hooks [ROUNDS]\n"
    "Times an empty step, with and without the default hooks.";
constexpr int kStepsPerRound = 50'000;

void Measure(const char* what, convoy::SessionInterface& session, const convoy::Op<double>& train,
             int64_t count) {
  std::vector<double> rounds(count);
  for (double& round : rounds) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kStepsPerRound; ++i) convoy::ThrowIfFailed(session.Run(train).status());
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    round = time.count() / kStepsPerRound;
  }
  convoy::ThrowIfFailed(session.Close());
  if (!session.raw().job().is_chief()) return;
  absl::PrintF("{\"hooks\": \"%s\", \"microseconds\": [%s]}\n", what, absl::StrJoin(rounds, ", "));
}

absl::Status Compare(convoy::Job& job, const convoy::test::TempDirectory& run_dir, int64_t rounds) {
  convoy::Scaffold scaffold(job);
  const auto train = scaffold.AddTrainOp("loss", [] { return 1.0; });

  auto bare = convoy::RecoverableSession::Create(scaffold).value();
  Measure("none", bare, train, rounds);
  auto usual =
      convoy::MonitoredTrainingSession(
          scaffold, {.run_dir = run_dir.path(), .last_step = (rounds + 1) * kStepsPerRound})
          .value();
  Measure("default", usual, train, rounds);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const auto counts = bench::Counts(argc, argv);
  if (!counts || counts->size() > 1) return bench::Answer(argc, argv, "convoy-bench-hooks", kUsage);
  const int64_t rounds = counts->empty() ? 7 : counts->front();
  const convoy::test::TempDirectory run_dir;  // Outlives the job, which keeps its status there.
  return convoy::Main([&](convoy::Job& job) { return Compare(job, run_dir, rounds); });
}
