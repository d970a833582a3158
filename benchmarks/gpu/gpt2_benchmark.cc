// Times the training of GPT-2 124M under bfloat16 autocast, with convoy or in plain libtorch.
// gpt2_peer.py does the same under DDP, and must be kept in step with this file.
#include <torch/cuda.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/arguments.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/torch/autocast.h"
#include "convoy/torch/data_parallel.h"
#include "examples/lm/gpt.h"

namespace {

constexpr const char* kUsage =
    "mpirun -n GPUS convoy-bench-gpt2 convoy|plain full|tiny RUN_DIR\n"
    "Each rank prints its time per step, and its first and last loss. Only tiny runs on the CPU.";
constexpr double kRate = 0.0006;
constexpr double kLargestNorm = 1;

struct Size {
  lm::GptOptions model;
  int64_t batch = 0;  // Of a rank.
  int64_t warm_up_steps = 0;
  int64_t timed_steps = 0;
};

// GPT-2's 50,257 tokens are padded to a multiple of 64, as is usual, for faster matrix products.
// The timed steps span one period of the default summaries.
constexpr Size kFull = {.model = {.context = 1024,
                                  .width = 768,
                                  .layers = 12,
                                  .heads = 12,
                                  .dropout = 0,
                                  .vocabulary = 50'304},
                        .batch = 8,
                        .warm_up_steps = 20,
                        .timed_steps = 100};
constexpr Size kTiny = {
    .model = {.context = 16, .width = 32, .layers = 2, .heads = 2, .dropout = 0, .vocabulary = 512},
    .batch = 4,
    .warm_up_steps = 5,
    .timed_steps = 35};

// The model and its input. All ranks have the same batches, so that the mean of their gradients is
// each one's own, and processes that do not communicate must reach the same loss.
class Workload {
 public:
  Workload(convoy::Job& job, const Size& size, torch::Device device)
      : job_(job), size_(size), device_(device), model_(size.model) {
    model_.to(device);
    // Only 64 tokens occur, so there is something to learn within a few steps.
    batches_ = torch::randint(64, {16, size.batch, size.model.context + 1}, torch::kLong)
                   .to(device)
                   .unbind();
  }

  lm::Gpt& model() { return model_; }

  torch::Tensor NextLoss() {
    const convoy::Autocast autocast(device_);
    torch::Tensor loss = model_.Loss(batches_[taken_++ % batches_.size()]);
    last_loss_ = loss.detach();
    if (!first_loss_.defined()) first_loss_ = last_loss_;
    return loss;
  }

  // Makes all steps, and prints the result.
  void Time(const std::function<void()>& make_step) {
    for (int64_t i = 0; i < size_.warm_up_steps; ++i) make_step();
    AwaitDevice();
    convoy::ThrowIfFailed(job_.communicator().Barrier().Wait());
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < size_.timed_steps; ++i) make_step();
    AwaitDevice();
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;

    int64_t parameters = 0;
    for (const torch::Tensor& parameter : model_.parameters()) parameters += parameter.numel();
    absl::PrintF(R"({"device": "%s", "parameters": %d, "first_loss": %f, "last_loss": %f, )"
                 "\"ms_per_step\": %f}\n",
                 device_.is_cuda() ? "cuda" : "cpu", parameters, first_loss_.item<double>(),
                 last_loss_.item<double>(), time.count() / static_cast<double>(size_.timed_steps));
  }

 private:
  void AwaitDevice() const {
    if (device_.is_cuda()) torch::cuda::synchronize(device_.index());
  }

  convoy::Job& job_;
  const Size size_;
  const torch::Device device_;
  lm::Gpt model_;
  std::vector<torch::Tensor> batches_;
  size_t taken_ = 0;
  torch::Tensor first_loss_;
  torch::Tensor last_loss_;
};

// Everything but the clipping is a default.
absl::Status TrainWithConvoy(convoy::Job& job, Workload& work,
                             const std::filesystem::path& run_dir) {
  torch::optim::AdamW adamw = lm::MakeAdamW(work.model(), kRate);
  convoy::Scaffold scaffold(job);
  auto replica =
      convoy::DataParallel::Create(scaffold, work.model(), adamw,
                                   {.gradient_hooks = {convoy::ClipGradientNorm(kLargestNorm)}})
          .value();
  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    torch::Tensor loss = work.NextLoss();
    loss.backward();
    replica.Update(step);
    return loss;
  });
  // Without a last step, the final save comes in Close, and is not timed.
  auto session = convoy::MonitoredTrainingSession(scaffold, {.run_dir = run_dir}).value();
  work.Time([&] { convoy::ThrowIfFailed(session.Run(train).status()); });
  return session.Close();
}

std::vector<torch::Tensor> GradientsOf(const std::vector<torch::Tensor>& parameters) {
  std::vector<torch::Tensor> gradients(parameters.size());
  std::ranges::transform(parameters, gradients.begin(),
                         [](const auto& each) { return each.grad(); });
  return gradients;
}

// What Python's AdamW(fused=True) does for one parameter group. libtorch's C++ API has only the op.
class FusedAdamW {
 public:
  explicit FusedAdamW(const torch::optim::OptimizerParamGroup& group)
      : parameters_(group.params()),
        options_(dynamic_cast<const torch::optim::AdamWOptions&>(group.options())) {
    for (const torch::Tensor& parameter : parameters_) {
      means_.push_back(torch::zeros_like(parameter));
      squares_.push_back(torch::zeros_like(parameter));
      counts_.push_back(torch::zeros({}, parameter.options()));
    }
  }

  void Step() {
    const auto [beta1, beta2] = options_.betas();
    at::_foreach_add_(counts_, 1);
    at::_fused_adamw_(parameters_, GradientsOf(parameters_), means_, squares_, {}, counts_,
                      options_.lr(), beta1, beta2, options_.weight_decay(), options_.eps(),
                      /*amsgrad=*/false, /*maximize=*/false);
    for (const torch::Tensor& parameter : parameters_) parameter.mutable_grad().reset();
  }

 private:
  std::vector<torch::Tensor> parameters_;
  torch::optim::AdamWOptions options_;
  std::vector<torch::Tensor> means_;
  std::vector<torch::Tensor> squares_;
  std::vector<torch::Tensor> counts_;
};

// Clips as Python's clip_grad_norm_ does: in a few kernels, and without a wait for the GPU.
void ClipOnDevice(const std::vector<torch::Tensor>& gradients) {
  const torch::Tensor norm = torch::stack(at::_foreach_norm(gradients)).norm();
  at::_foreach_mul_(gradients, (norm + 1e-6).reciprocal().mul(kLargestNorm).clamp_max(1));
}

// The job gives this loop its device and its cores, and starts the ranks' clocks together.
void TrainPlainly(Workload& work) {
  const torch::optim::AdamW settings = lm::MakeAdamW(work.model(), kRate);
  std::vector<FusedAdamW> groups(settings.param_groups().begin(), settings.param_groups().end());
  const std::vector<torch::Tensor> parameters = work.model().parameters();
  work.Time([&] {
    work.NextLoss().backward();
    const torch::NoGradGuard no_grad;
    ClipOnDevice(GradientsOf(parameters));
    for (FusedAdamW& group : groups) group.Step();
  });
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 3 || (words[0] != "convoy" && words[0] != "plain") ||
      (words[1] != "full" && words[1] != "tiny")) {
    return bench::Answer(argc, argv, "convoy-bench-gpt2", kUsage);
  }
  return convoy::Main([&](convoy::Job& job) {
    const torch::Device device = convoy::ChooseTorchDevice(job).value();
    if (device.is_cpu() && words[1] == "full") {
      if (job.is_chief()) job.log().Info("Skipped: the full size takes GPUs.");
      return absl::OkStatus();
    }
    torch::set_num_threads(job.compute_threads());
    torch::manual_seed(1);
    Workload work(job, words[1] == "full" ? kFull : kTiny, device);
    if (words[0] == "convoy") return TrainWithConvoy(job, work, words[2]);
    TrainPlainly(work);
    return absl::OkStatus();
  });
}
