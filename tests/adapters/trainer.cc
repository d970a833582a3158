// trainer RUN_DIR LAST_STEP [FAULT] has every kind of state that an exact resume needs: a model for
// each stock optimizer, with dropout and batch norm; schedules; two parameter groups; gradients
// accumulated within a step and across steps; a hook's state; and a replay buffer whose size
// differs by rank.
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim.h>
#include <torch/utils.h>

#include <deque>
#include <iostream>
#include <string>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/data_parallel.h"

namespace {

namespace optim = torch::optim;
using torch::Tensor;

class ReplayBuffer final : public convoy::State {
 public:
  // Returns a random one of the rows so far.
  Tensor AddAndSample(const Tensor& rows) {
    rows_ = torch::cat({rows_, rows});
    return rows_[torch::randint(rows_.size(0), {}).item<int64_t>()];
  }

  absl::Status Save(convoy::StateWriter& writer) const override {
    writer.WritePerRank("rows", convoy::ViewOf(rows_));
    return absl::OkStatus();
  }

  absl::Status Restore(convoy::StateReader& reader) override {
    if (Tensor rows = convoy::ReadNewTensor(reader, "rows"); rows.defined()) rows_ = rows;
    return absl::OkStatus();
  }

 private:
  Tensor rows_ = torch::empty({0, 4});
};

struct WobbleHook final : convoy::Hook {
  absl::Status Begin(convoy::Scaffold& scaffold) override {
    scaffold.AddVariable("wobble", scale);
    return absl::OkStatus();
  }
  absl::Status AfterRun(convoy::AfterRunContext& /*run*/) override {
    scale = 3.9 * scale * (1 - scale);
    return absl::OkStatus();
  }

  double scale = 0.3;
};

std::unique_ptr<optim::Optimizer> MakeOptimizer(const std::string& kind,
                                                const std::vector<Tensor>& all) {
  if (kind == "lbfgs") {
    return std::make_unique<optim::LBFGS>(
        all, optim::LBFGSOptions(0.01).max_iter(2).history_size(3).line_search_fn("strong_wolfe"));
  }
  const std::vector<optim::OptimizerParamGroup> groups = {std::vector(all.begin(), all.begin() + 2),
                                                          std::vector(all.begin() + 2, all.end())};
  if (kind == "sgd")
    return std::make_unique<optim::SGD>(groups, optim::SGDOptions(0.01).momentum(0.9));
  if (kind == "adam")
    return std::make_unique<optim::Adam>(groups, optim::AdamOptions().amsgrad(true));
  if (kind == "adamw") return std::make_unique<optim::AdamW>(groups, optim::AdamWOptions());
  if (kind == "adagrad")
    return std::make_unique<optim::Adagrad>(groups, optim::AdagradOptions().lr_decay(0.1));
  return std::make_unique<optim::RMSprop>(groups,
                                          optim::RMSpropOptions(1e-3).momentum(0.5).centered(true));
}

struct Learner {
  Learner(convoy::Scaffold& scaffold, const std::string& name, int64_t width)
      : kind(name),
        model{torch::nn::Linear(4, width), torch::nn::BatchNorm1d(width), torch::nn::Dropout(0.3),
              torch::nn::Linear(width, 1)},
        optimizer(MakeOptimizer(name, model->parameters())),
        schedule(*optimizer, /*step_size=*/7, /*gamma=*/0.9),
        replica(convoy::DataParallel::Create(
                    scaffold, *model, *optimizer,
                    {.model_name = name + "_model", .optimizer_name = name + "_optimizer"})
                    .value()) {
    convoy::AddScheduler(scaffold, schedule, name + "_schedule");
  }

  void Learn(convoy::Step& step, const Tensor& x, double scale) {
    const auto loss = [&] { return (model->forward(x) - x.sum(1, true)).square().mean() * scale; };
    if (kind == "lbfgs") {
      replica.Update(step, [&] {
        Tensor value = loss();
        value.backward();
        return value;
      });
    } else {
      replica.Accumulate(loss());
      if (kind == "adam" && step.number() % 4 == 1) return;  // With each rank's own gradients.
      loss().backward();
      if (kind == "adam" && step.number() % 4 != 0) return;  // With averaged ones.
      replica.Update(step);
    }
    schedule.step();
    // A change that only the saved options remember.
    if (step.number() == 2) optimizer->param_groups().back().options().set_lr(0.004);
  }

  std::string kind;
  torch::nn::Sequential model;
  std::unique_ptr<optim::Optimizer> optimizer;
  optim::StepLR schedule;
  convoy::DataParallel replica;
};

absl::Status Train(convoy::Job& job, const std::vector<std::string>& args) {
  const std::string fault = args.size() > 3 && job.rank() == 1 ? args[3] : "";
  job.set_compute_threads(1);
  torch::manual_seed(1);
  const Tensor data = torch::randn({50, 4});

  convoy::Scaffold scaffold(job);
  std::deque<Learner> learners;
  for (const char* kind : {"sgd", "adamw", "rmsprop", "adagrad", "adam", "lbfgs"}) {
    learners.emplace_back(scaffold, kind, fault == "wider" ? 6 : 5);
  }
  auto sampler = convoy::Sampler::Create(scaffold, {.size = 50, .global_batch = 9}).value();
  const auto replay = std::make_shared<ReplayBuffer>();
  scaffold.AddState("replay", replay);
  const auto wobble = std::make_shared<WobbleHook>();

  const auto train = scaffold.AddTrainOp("train", [&](convoy::Step& step) {
    Tensor x = data.index_select(0, convoy::TensorOf(sampler.Batch(step)));
    x = x + (0.1 * replay->AddAndSample(x.slice(0, 0, job.rank() + 1)));
    if (fault == "throw" && step.number() == 5) x = x.mm(torch::ones({3, 3}));
    if (fault == "sparse") {
      const Tensor table = learners.front().model->parameters().front();
      torch::embedding(table, torch::arange(2), -1, false, /*sparse=*/true).sum().backward();
    }
    for (Learner& learner : learners) learner.Learn(step, x, wobble->scale);
  });

  auto session = convoy::MonitoredTrainingSession(scaffold, {.run_dir = args.at(1),
                                                             .last_step = std::stoll(args.at(2)),
                                                             .save_every = {.steps = 3},
                                                             .hooks = {wobble},
                                                             .show_progress = false})
                     .value();
  while (!session.ShouldStop()) {
    if (job.is_chief()) std::cout << "after " << session.global_step() << '\n' << std::flush;
    session.Run(train).IgnoreError();
  }
  return session.Close();
}

}  // namespace

int main(int argc, char** argv) {
  return convoy::Main([&](convoy::Job& job) { return Train(job, {argv, argv + argc}); });
}
