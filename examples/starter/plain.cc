// Tells three spirals apart. plain.cc is one process with libtorch alone, and starter.cc is the
// same program with convoy: `diff plain.cc starter.cc` shows all that it takes.
#include <torch/torch.h>

#include <cstdint>
#include <iostream>
#include <utility>

namespace {

constexpr int64_t kClasses = 3;
constexpr int64_t kRows = 6400;
constexpr int64_t kBatch = 64;
constexpr int64_t kSteps = 5000;

// Points in the plane, and the spiral that each is on.
std::pair<torch::Tensor, torch::Tensor> MakeSpirals(int64_t rows) {
  const torch::Tensor labels = torch::randint(kClasses, {rows}, torch::kLong);
  const torch::Tensor radius = 0.1 + torch::rand({rows});
  const torch::Tensor angle = (6 * radius) + (2.1 * labels) + (0.3 * torch::randn({rows}));
  return {torch::stack({radius * angle.cos(), radius * angle.sin()}, 1), labels};
}

void Run() {
  torch::manual_seed(1);
  const auto data = MakeSpirals(kRows);
  const auto test = MakeSpirals(1000);
  torch::nn::Sequential net(torch::nn::Linear(2, 64), torch::nn::ReLU(), torch::nn::Dropout(0.1),
                            torch::nn::Linear(64, 64), torch::nn::ReLU(),
                            torch::nn::Linear(64, kClasses));
  torch::optim::AdamW adamw(net->parameters(), 3e-3);

  torch::Tensor order;
  for (int64_t step = 0; step < kSteps; ++step) {
    const int64_t first = step % (kRows / kBatch) * kBatch;
    if (first == 0) order = torch::randperm(kRows, torch::kLong);
    const torch::Tensor batch = order.narrow(0, first, kBatch);
    const torch::Tensor scores = net->forward(data.first.index({batch}));
    torch::Tensor loss = torch::cross_entropy_loss(scores, data.second.index({batch}));
    loss.backward();
    adamw.step();
    adamw.zero_grad();
    if (step % 1000 == 0) std::cerr << "step " << step << "  loss " << loss.item<float>() << '\n';
  }

  net->eval();
  const torch::Tensor hits = net->forward(test.first).argmax(1).eq(test.second);
  std::cout << "Test accuracy " << hits.to(torch::kFloat).mean().item<float>() << '\n';
}

}  // namespace

int main() { Run(); }
