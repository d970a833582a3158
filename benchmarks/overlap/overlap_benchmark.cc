// How much of the gradients' transfer hides behind the backward pass. The pass is made to take as
// long as the transfer, which is where hiding it gains most.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "convoy/collectives/gradient_sync.h"
#include "convoy/session_manager/job.h"

namespace {

using convoy::ThrowIfFailed;

constexpr const char* kUsage =
    "mpirun -n RANKS convoy-bench-overlap ROUNDS\n"
    "Prints a line of JSON for each round. Start the ranks on different hosts.";
constexpr size_t kLayers = 32;
constexpr size_t kWidth = 512;
constexpr size_t kBytes = kLayers * kWidth * kWidth * sizeof(float);

// The weight gradients of square linear layers, whose inputs are 1 and whose errors are the rank.
class Model {
 public:
  explicit Model(convoy::Job& job)
      : job_(job),
        inputs_(kWidth, 1),
        errors_(kWidth, static_cast<float>(job.rank())),
        gradients_(kLayers, std::vector<float>(kWidth * kWidth)) {}

  static std::vector<convoy::TensorSpec> Specs() {
    return {kLayers, {convoy::DType::kF32, {kWidth * kWidth}}};
  }

  // Without a sync, only the computation. With no samples, only the transfer.
  void Step(int samples, convoy::GradientSync* sync) {
    if (sync != nullptr) sync->Begin(job_.communicator());
    for (size_t layer = 0; layer < kLayers; ++layer) {
      if (samples > 0) Backward(samples, gradients_[layer]);
      if (sync != nullptr) sync->SetReady(layer, gradients_[layer]);
    }
    if (sync != nullptr) ThrowIfFailed(sync->Finish().status());
  }

  void CheckMean(int samples) const {
    const float mean = static_cast<float>(samples * (job_.size() - 1)) / 2;
    const auto is_right = [&](float value) { return std::abs(value - mean) <= 1e-5F * mean; };
    for (const std::vector<float>& gradient : gradients_) {
      if (!std::ranges::all_of(gradient, is_right)) throw std::runtime_error("A mean is wrong.");
    }
  }

 private:
  void Backward(int samples, std::span<float> gradient) const {
    std::ranges::fill(gradient, 0.0F);
    for (size_t row = 0; row < kWidth; ++row) {
      const std::span<float> sums = gradient.subspan(row * kWidth, kWidth);
      const float error = errors_[row];
      for (int sample = 0; sample < samples; ++sample) {
        for (size_t column = 0; column < kWidth; ++column) sums[column] += error * inputs_[column];
      }
    }
  }

  convoy::Job& job_;
  std::vector<float> inputs_;
  std::vector<float> errors_;
  std::vector<std::vector<float>> gradients_;
};

absl::Status Compare(convoy::Job& job, int64_t rounds) {
  job.set_compute_threads(1);
  Model model(job);
  convoy::GradientSync buckets(Model::Specs());
  convoy::GradientSync at_once(Model::Specs(), {.bucket_bytes = SIZE_MAX});
  // On the slowest rank.
  const auto seconds_of = [&](int samples, convoy::GradientSync* sync) {
    ThrowIfFailed(job.communicator().Barrier().Wait());
    const auto start = std::chrono::steady_clock::now();
    model.Step(samples, sync);
    double time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ThrowIfFailed(job.communicator().AllReduce(time, {.op = convoy::ReduceOp::kMax}).Wait());
    if (samples > 0 && sync != nullptr) model.CheckMean(samples);
    return time;
  };

  seconds_of(0, &at_once);  // Connects the hosts.
  const double transfer = seconds_of(0, &at_once);
  int samples = 16;
  for (int i = 0; i < 3; ++i) {
    samples = 1 + static_cast<int>(samples * transfer / seconds_of(samples, nullptr));
  }
  for (int64_t round = 0; round < rounds; ++round) {
    const double computing = seconds_of(samples, nullptr);
    const double sending = seconds_of(0, &at_once);
    const double overlapped = seconds_of(samples, &buckets);
    const double in_series = seconds_of(samples, &at_once);
    if (!job.is_chief()) continue;
    absl::PrintF(
        R"({"bytes": %d, "computation": %f, "transfer": %f, "buckets": %f, "one_bucket": %f})"
        "\n",
        kBytes, computing, sending, overlapped, in_series);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const auto counts = bench::Counts(argc, argv);
  if (!counts || counts->size() != 1) {
    return bench::Answer(argc, argv, "convoy-bench-overlap", kUsage);
  }
  return convoy::Main([&](convoy::Job& job) { return Compare(job, counts->front()); });
}
