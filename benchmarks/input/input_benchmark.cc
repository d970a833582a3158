// convoy's side of compare.py: steps that only take batches of Fashion-MNIST records.
//
//   convoy-bench-input EPOCHS SHUFFLE THREADS FILE...
//
// Prints the number of records, a sum of labels and pixels, the seconds, and the peak memory in
// KiB.
#include <sys/resource.h>

#include <chrono>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "convoy/input/pipeline.h"
#include "convoy/monitored/coordinated_session.h"
#include "examples/mnist/records.h"

namespace {

absl::Status Measure(convoy::Job& job, const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) return absl::InvalidArgumentError("Run ./dev bench input.");
  const auto start = std::chrono::steady_clock::now();
  const convoy::RecordFiles files{.patterns = {arguments.begin() + 3, arguments.end()}};
  const convoy::PipelineOptions options{.global_batch = 128,
                                        .shuffle = arguments[1] == "1",
                                        .epochs = std::stoi(arguments[0]),
                                        .keep_short_batch = true,
                                        .threads = std::stoi(arguments[2])};
  convoy::Scaffold scaffold(job);
  const auto input = convoy::AddPipeline(scaffold, files, options, mnist::Decode).value();
  int64_t records = 0;
  int64_t sum = 0;
  const auto add_up = [&](const mnist::LabelledImages& batch) {
    constexpr size_t kPixels = mnist::kSide * mnist::kSide;
    records += std::ssize(batch.labels);
    for (size_t i = 0; i < batch.labels.size(); ++i) {
      sum += batch.labels[i] + batch.pixels[(i * kPixels) + (kPixels / 2) + 14];
    }
  };
  const auto step = scaffold.AddTrainOp("add up", add_up, input.batch());
  const auto session = convoy::CoordinatedSession::Create(scaffold).value();
  while (!session->ShouldStop()) session->Run(step).IgnoreError();
  convoy::ThrowIfFailed(session->Close());

  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  absl::PrintF("%d %d %f %d\n", records, sum, time.count(), usage.ru_maxrss);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  return convoy::Main([&](convoy::Job& job) { return Measure(job, {argv + 1, argv + argc}); });
}
