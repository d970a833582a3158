// convoy-bench-plain-mnist MODEL STEPS BATCH: convoy-mnist's training loop in plain libtorch, on
// one thread and with no communication. Prints the milliseconds per step.
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "examples/common/step_timer.h"
#include "examples/mnist/dataset.h"
#include "examples/mnist/models.h"

namespace {

double Train(const std::string& name, int64_t steps, int64_t batch) {
  const mnist::Dataset data(mnist::ReadSplit(mnist::DefaultDataFolder(), "train").value());
  std::vector<int64_t> order(data.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));

  torch::set_num_threads(1);
  torch::manual_seed(1);
  torch::nn::Sequential model = mnist::MakeModel(name);
  torch::optim::SGD sgd(model->parameters(), torch::optim::SGDOptions(0.05).momentum(0.9));

  example::StepTimer timer;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t first = step % (data.size() / batch) * batch;
    const auto [images, labels] = data.Gather(std::span(order).subspan(first, batch));
    torch::cross_entropy_loss(model->forward(images), labels).backward();
    sgd.step();
    sgd.zero_grad();
    timer.Tick();
  }
  return timer.milliseconds_per_step();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv, argv + argc);
  std::cout << Train(args.at(1), std::stoll(args.at(2)), std::stoll(args.at(3))) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "convoy-bench-plain-mnist MODEL STEPS BATCH: " << error.what() << '\n';
  return 2;
}
