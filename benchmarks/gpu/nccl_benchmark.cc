// convoy's all-reduce and gradient sync beside bare ncclAllReduce calls, in one run.
// Start one rank for each GPU: mpirun -n GPUS convoy-bench-nccl
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "benchmarks/arguments.h"
#include "convoy/collectives/gradient_sync.h"
#include "convoy/session_manager/session.h"

namespace {

using convoy::ThrowIfFailed;

constexpr size_t kMiB = 1 << 20;

// Those of a real run, and those that only show that the program works.
struct Sizes {
  std::vector<size_t> all_reduce_bytes = {kMiB, 16 * kMiB, 64 * kMiB, 256 * kMiB};
  size_t layer_bytes = 16 * kMiB;
  size_t layers = 16;
  int calls = 50;
  int rounds = 7;
};

void Check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

void Check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

class Benchmark {
 public:
  Benchmark(convoy::Job& job, int gpu, Sizes sizes, bool json)
      : job_(job), gpu_(gpu), sizes_(std::move(sizes)), json_(json) {
    Check(cudaStreamCreateWithFlags(&compute_, cudaStreamNonBlocking));
    Check(cudaStreamCreateWithPriority(&transfer_, cudaStreamNonBlocking, -100));  // The highest.
    Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    const size_t bytes =
        std::max(sizes_.all_reduce_bytes.back(), sizes_.layers * sizes_.layer_bytes);
    Check(cudaMalloc(&gradients_, bytes));
    Check(cudaMalloc(&activations_, sizes_.layer_bytes));
    Check(cudaMemsetAsync(gradients_, 0, bytes, compute_));

    // The peer's communicator blocks, which is NCCL's fastest way.
    ncclUniqueId id;
    if (job.is_chief()) Check(ncclGetUniqueId(&id));
    ThrowIfFailed(job.communicator().Broadcast(id.internal).Wait());
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    Check(ncclCommInitRankConfig(&bare_, job.size(), id, job.rank(), &config));
  }
  Benchmark(const Benchmark&) = delete;
  Benchmark& operator=(const Benchmark&) = delete;
  ~Benchmark() { ncclCommAbort(bare_); }

  void CompareAllReduces() {
    for (const size_t bytes : sizes_.all_reduce_bytes) {
      const convoy::TensorView view = Gradients(0, bytes);
      Compare(
          absl::StrFormat("sum, %d KiB", bytes >> 10), bytes,
          [&] { ThrowIfFailed(job_.communicator().AllReduce(view).Wait()); },
          [&] { BareAllReduce(view, ncclSum, compute_); });
    }
  }

  // Each layer's gradient travels while the next layer is computed. convoy takes the mean, which
  // NVLink's switches cannot do; `bare_op` ncclSum shows what that costs.
  void CompareSteps(ncclRedOp_t bare_op) {
    std::vector<convoy::TensorView> layers;
    layers.reserve(sizes_.layers);
    for (size_t i = 0; i < sizes_.layers; ++i) {
      layers.push_back(Gradients(i * sizes_.layer_bytes, sizes_.layer_bytes));
    }
    convoy::GradientSync sync(std::vector(layers.size(), layers.front().spec()));
    convoy::Scaffold scaffold(job_);
    const auto train = scaffold.AddTrainOp("step", [&](convoy::Step& step) {
      sync.Begin(step.communicator(), step.samples(), step.checks_gradients());
      for (size_t i = 0; i < layers.size(); ++i) {
        Compute(layers[i]);
        sync.SetReady(i, layers[i]);
      }
      return sync.Finish().status();
    });
    const auto session = convoy::Session::Create(scaffold);
    const auto bare_step = [&] {
      for (const convoy::TensorView& layer : layers) {
        Compute(layer);
        Order(compute_, transfer_);
        BareAllReduce(layer, bare_op, transfer_);
      }
      Order(transfer_, compute_);
    };
    Compare(
        bare_op == ncclAvg ? "step, against means" : "step, against sums",
        layers.size() * sizes_.layer_bytes, [&] { ThrowIfFailed(session->Run(train).status()); },
        bare_step);
  }

 private:
  convoy::TensorView Gradients(size_t offset, size_t bytes) const {
    return {static_cast<std::byte*>(gradients_) + offset,
            {convoy::DType::kF32, {static_cast<int64_t>(bytes / sizeof(float))}},
            convoy::OnGpu{gpu_, compute_}};
  }

  // Keeps the GPU's memory as busy as a layer's backward pass would.
  void Compute(const convoy::TensorView& gradient) const {
    for (int i = 0; i < 16; ++i)
      Check(cudaMemsetAsync(activations_, 0, sizes_.layer_bytes, compute_));
    Check(cudaMemsetAsync(gradient.data(), 0, sizes_.layer_bytes, compute_));
  }

  void Order(cudaStream_t first, cudaStream_t second) const {
    Check(cudaEventRecord(event_, first));
    Check(cudaStreamWaitEvent(second, event_, 0));
  }

  void BareAllReduce(const convoy::TensorView& view, ncclRedOp_t op, cudaStream_t stream) const {
    Check(ncclAllReduce(view.data(), view.data(), view.spec().elements(), ncclFloat, op, bare_,
                        stream));
  }

  // Of one call, on the slowest rank. The GPU is idle before and after, so that the two
  // communicators never run at once.
  double Seconds(const std::function<void()>& call) const {
    ThrowIfFailed(job_.communicator().Barrier().Wait());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < sizes_.calls; ++i) call();
    Check(cudaStreamSynchronize(compute_));
    double seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ThrowIfFailed(job_.communicator().AllReduce(seconds, {.op = convoy::ReduceOp::kMax}).Wait());
    return seconds / sizes_.calls;
  }

  void Compare(const std::string& name, size_t bytes, const std::function<void()>& ours,
               const std::function<void()>& bare) const {
    Seconds(ours);  // NCCL connects at the first call.
    Seconds(bare);
    std::vector<double> our_seconds;
    std::vector<double> bare_seconds;
    std::vector<std::pair<double, double>> rounds;  // The ratio, and convoy's time.
    for (int i = 0; i < sizes_.rounds; ++i) {
      our_seconds.push_back(Seconds(ours));
      bare_seconds.push_back(Seconds(bare));
      rounds.emplace_back(our_seconds.back() / bare_seconds.back(), our_seconds.back());
    }
    std::ranges::sort(rounds);
    const auto [ratio, seconds] = rounds[rounds.size() / 2];
    if (!job_.is_chief()) return;
    if (json_) {
      absl::PrintF("{\"name\": \"%s\", \"convoy\": [%s], \"bare\": [%s]}\n", name,
                   absl::StrJoin(our_seconds, ", "), absl::StrJoin(bare_seconds, ", "));
      return;
    }
    absl::PrintF("%-24s %9.3f ms %7.1f GB/s   time over bare NCCL's: %.3f (%.3f to %.3f)\n", name,
                 1e3 * seconds, 1e-9 * static_cast<double>(bytes) / seconds, ratio,
                 rounds.front().first, rounds.back().first);
  }

  convoy::Job& job_;
  const int gpu_;
  const Sizes sizes_;
  const bool json_;
  cudaStream_t compute_ = nullptr;
  cudaStream_t transfer_ = nullptr;
  cudaEvent_t event_ = nullptr;
  void* gradients_ = nullptr;
  void* activations_ = nullptr;
  ncclComm_t bare_ = nullptr;
};

absl::Status Run(convoy::Job& job, Sizes sizes, bool json) {
  ThrowIfFailed(job.ChooseDevice());
  const std::optional<int> gpu = job.gpu();
  if (job.is_chief() && !gpu) std::cout << "Skipped: this benchmark needs a GPU.\n";
  if (!gpu) return absl::OkStatus();
  if (job.size() == 1) std::cout << "One rank communicates nothing: these are overheads alone.\n";
  Benchmark benchmark(job, *gpu, std::move(sizes), json);
  benchmark.CompareAllReduces();
  benchmark.CompareSteps(ncclAvg);
  benchmark.CompareSteps(ncclSum);
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> flags(argv + 1, argv + argc);
  const auto tiny = std::ranges::count(flags, "--tiny");
  const auto json = std::ranges::count(flags, "--json");
  if (tiny + json != std::ssize(flags)) {
    return bench::Answer(argc, argv, "convoy-bench-nccl",
                         "mpirun -n GPUS convoy-bench-nccl [--tiny] [--json]");
  }
  const Sizes sizes = tiny == 0 ? Sizes() : Sizes{{4096}, 4096, 2, 2, 1};
  return convoy::Main([&](convoy::Job& job) { return Run(job, sizes, json > 0); });
}
