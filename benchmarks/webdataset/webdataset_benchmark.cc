// convoy's side of compare.py: steps that only take shuffled batches from WebDataset shards.
//
//   convoy-bench-webdataset SIDE PATTERN
//
// With a SIDE of 0 the images stay as they are. Otherwise they are decoded, cropped, flipped and
// resized to it. Prints the number of samples, a sum of their labels and sizes, and the seconds.
#include <chrono>
#include <span>
#include <string>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "convoy/input/pipeline.h"
#include "convoy/monitored/coordinated_session.h"
#include "examples/images/batch.h"

namespace {

struct Totals {
  int64_t samples = 0;
  int64_t sum = 0;
};

Totals AddUp(std::span<const convoy::WebSample> samples, int side) {
  Totals totals{.samples = std::ssize(samples)};
  for (const convoy::WebSample& sample : samples) {
    totals.sum += sample.Int64("cls").value();
    if (side == 0) totals.sum += std::ssize(sample.Bytes("jpg").value());
  }
  if (side > 0) {
    const images::BatchOptions options{.side = side, .classes = 1000, .augment = true};
    totals.sum += std::ssize(images::MakeBatch(samples, options).value().pixels);
  }
  return totals;
}

absl::Status Measure(convoy::Job& job, int side, const std::string& pattern) {
  const auto start = std::chrono::steady_clock::now();
  const convoy::PipelineOptions options{.global_batch = 128, .epochs = 1, .keep_short_batch = true};
  const auto map = [side](std::span<const convoy::WebSample> samples) {
    return AddUp(samples, side);
  };
  convoy::Scaffold scaffold(job);
  const auto input =
      convoy::AddPipeline(scaffold, convoy::WebDataset{{pattern}}, options, map).value();
  Totals all;
  const auto take = [&](const Totals& batch) {
    all.samples += batch.samples;
    all.sum += batch.sum;
  };
  const auto step = scaffold.AddTrainOp("take", take, input.batch());
  const auto session = convoy::CoordinatedSession::Create(scaffold).value();
  while (!session->ShouldStop()) session->Run(step).IgnoreError();
  convoy::ThrowIfFailed(session->Close());

  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  absl::PrintF("%d %d %f\n", all.samples, all.sum, time.count());
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  int side = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &side) || side < 0) {
    return bench::Answer(argc, argv, "convoy-bench-webdataset",
                         "convoy-bench-webdataset SIDE PATTERN");
  }
  return convoy::Main([&](convoy::Job& job) { return Measure(job, side, argv[2]); });
}
