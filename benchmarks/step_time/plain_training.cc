// The limit: the examples' training loops in plain libtorch, on one thread each. MPI only makes the
// processes start their clocks together.
#include <mpi.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "examples/lm/gpt.h"
#include "examples/lm/windows.h"
#include "examples/mnist/dataset.h"
#include "examples/mnist/models.h"

namespace {

constexpr const char* kUsage =
    "mpirun -n RANKS convoy-bench-plain mlp|cnn|wide|lm DATA STEPS BATCH\n"
    "Each process prints its time per step, without the first 20 steps.";
constexpr int64_t kWarmUp = 20;  // As in the examples.

struct Task {
  std::string model;
  std::string data;
  int64_t steps = 0;
  int64_t batch = 0;
};

void Time(const Task& task, const torch::nn::Module& model, int64_t samples,
          const std::function<void(std::span<const int64_t>)>& train) {
  std::vector<int64_t> order(samples);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  const auto make_steps = [&](int64_t first, int64_t end) {
    for (int64_t step = first; step < end; ++step) {
      train(std::span(order).subspan(step % (samples / task.batch) * task.batch, task.batch));
    }
  };
  make_steps(0, kWarmUp);
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  make_steps(kWarmUp, task.steps);
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

  int64_t parameters = 0;
  for (const torch::Tensor& parameter : model.parameters()) parameters += parameter.numel();
  absl::PrintF("{\"model\": \"%s\", \"parameters\": %d, \"ms_per_step\": %f}\n", task.model,
               parameters, time.count() / static_cast<double>(task.steps - kWarmUp));
}

void TrainMnist(const Task& task) {
  const mnist::Dataset data(mnist::ReadSplit(task.data, "train").value());
  torch::nn::Sequential model = mnist::MakeModel(task.model);
  torch::optim::SGD sgd(model->parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));
  Time(task, *model, data.size(), [&](std::span<const int64_t> indices) {
    const auto [images, labels] = data.Gather(indices);
    torch::cross_entropy_loss(model->forward(images), labels).backward();
    sgd.step();
    sgd.zero_grad();
  });
}

void TrainLm(const Task& task) {
  const lm::GptOptions options;
  const lm::Windows windows =
      lm::SplitText(lm::Text::Open(task.data).value(), options.context, task.batch)
          .value()
          .training;
  lm::Gpt model(options);
  torch::optim::AdamW adamw = lm::MakeAdamW(model, 0.001);
  const std::vector<torch::Tensor> parameters = model.parameters();
  Time(task, model, windows.size(), [&](std::span<const int64_t> indices) {
    std::vector<uint8_t> bytes = windows.Gather(indices);
    model.Loss(torch::from_blob(bytes.data(), {task.batch, windows.window_bytes()}, torch::kByte))
        .backward();
    torch::nn::utils::clip_grad_norm_(parameters, 1);
    adamw.step();
    adamw.zero_grad();
  });
}

}  // namespace

int main(int argc, char** argv) try {
  const auto counts = bench::Counts(argc, argv, 3);
  if (!counts || counts->size() != 2 || counts->front() <= kWarmUp) {
    return bench::Answer(argc, argv, "convoy-bench-plain", kUsage);
  }
  const Task task{argv[1], argv[2], counts->front(), counts->back()};
  MPI_Init(nullptr, nullptr);
  torch::set_num_threads(1);
  torch::manual_seed(1);
  (task.model == "lm" ? TrainLm : TrainMnist)(task);
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::cerr << "convoy-bench-plain: " << error.what() << '\n';
  return 2;
}
