// Part of torch_equivalence, so run under mpirun. Resumes the samples in tests/fixtures that two
// ranks wrote with libtorch. The programs here must stay as they are.
#include <torch/csrc/jit/api/module.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/step_lr.h>

#include <deque>
#include <filesystem>
#include <functional>

#include "convoy/torch/modules.h"
#include "tests/adapters/workload.h"
#include "tests/support/stored_runs.h"

namespace convoy::test::workloads {
namespace {

// Trains up to a step, and returns a random number that it drew.
using Program = std::function<double(const std::filesystem::path& run_dir, int64_t last_step)>;

// Its gradients are small whole numbers, whose mean no number of ranks or width of float rounds.
struct StoredLearner {
  StoredLearner(Scaffold& scaffold, const std::string& kind, bool shard) {
    DataParallelOptions options{.model_name = kind + "_model",
                                .optimizer_name = kind,
                                .shard_optimizer = shard && kind != "rmsprop" && kind != "adagrad",
                                .average_decay = kind == "sgd" ? 0.5 : 0};
    std::vector<Tensor> trained = {weight};
    if (kind == "sgd") {
      optimizer = std::make_unique<optim::SGD>(trained, optim::SGDOptions(0.1).momentum(0.9));
    } else if (kind == "adam") {
      optimizer = std::make_unique<optim::Adam>(trained, optim::AdamOptions(0.1).amsgrad(true));
    } else if (kind == "rmsprop") {
      optimizer = std::make_unique<optim::RMSprop>(
          trained, optim::RMSpropOptions().momentum(0.5).centered(true));
    } else if (kind == "adagrad") {
      optimizer = std::make_unique<optim::Adagrad>(trained, optim::AdagradOptions(0.1));
    } else {
      optimizer = std::make_unique<optim::AdamW>(options.masters.For(trained), 0.1);
      weight.set_data(weight.to(torch::kBFloat16));
    }
    schedule.emplace(*optimizer, /*step_size=*/2, /*gamma=*/0.5);
    replica = DataParallel::Create(
                  scaffold, {.parameters = {{"weight", weight}}, .buffers = {{"seen", seen}}},
                  *optimizer, options)
                  .value();
    AddScheduler(scaffold, *schedule, kind + "_schedule");
  }

  void Learn(Step& step) {
    const Tensor gradient = ((torch::arange(40) * step.number()).remainder(7) - 3).view({5, 8}) * 3;
    (weight * gradient).sum().backward();
    seen.add_(step.number());
    replica->Update(step);
    schedule->step();
  }

  Tensor weight = torch::linspace(-1, 1, 40).view({5, 8}).clone().requires_grad_();
  Tensor seen = torch::zeros({}, torch::kLong);
  std::unique_ptr<optim::Optimizer> optimizer;
  std::optional<optim::StepLR> schedule;
  std::optional<DataParallel> replica;
};

double TrainStoredRun(const std::filesystem::path& run_dir, int64_t last_step, bool shard) {
  torch::manual_seed(5);
  Scaffold scaffold(*job);
  std::deque<StoredLearner> learners;
  for (const char* kind : {"sgd", "adam", "adamw", "rmsprop", "adagrad"}) {
    learners.emplace_back(scaffold, kind, shard);
  }
  double drawn = 0;
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    for (StoredLearner& learner : learners) learner.Learn(step);
    drawn = torch::rand({}).item<double>();
  });
  EXPECT_OK(convoy::Train(
      scaffold, train,
      {.run_dir = run_dir, .last_step = last_step, .sinks = Sinks(), .show_progress = false}));
  return drawn;
}

// After an odd step, one model holds a gradient that is averaged and one that is not. The second
// is a script with an attribute, and a third has the history of LBFGS.
double TrainPendingRun(const std::filesystem::path& run_dir, int64_t last_step) {
  torch::manual_seed(5);
  const auto make_weight = [] { return torch::linspace(1, 2, 6).requires_grad_(); };
  const Tensor averaged = make_weight();
  const Tensor local = make_weight();
  const Tensor searched = make_weight();
  torch::jit::Module script("Counter");
  script.register_parameter("weight", local, /*is_buffer=*/false);
  script.register_attribute("calls", c10::IntType::get(), int64_t{0});
  script.define("def forward(self, n: int) -> int:\n  self.calls += n\n  return self.calls\n");
  optim::SGD first_sgd(std::vector{averaged}, 0.01);
  optim::SGD second_sgd(std::vector{local}, 0.01);
  optim::LBFGS lbfgs(std::vector{searched}, optim::LBFGSOptions(0.1).max_iter(2));

  Scaffold scaffold(*job);
  const auto create = [&](auto&& model, optim::Optimizer& optimizer, const std::string& name) {
    return DataParallel::Create(scaffold, model, optimizer,
                                {.model_name = name, .optimizer_name = name + "_optimizer"})
        .value();
  };
  auto first = create(ModelTensors{.parameters = {{"weight", averaged}}}, first_sgd, "averaged");
  auto second = create(script, second_sgd, "local");
  auto third = create(ModelTensors{.parameters = {{"weight", searched}}}, lbfgs, "searched");
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    third.Update(step, [&] {
      Tensor loss = (searched * torch::arange(1, 7)).square().mean();
      loss.backward();
      return loss;
    });
    const int64_t calls = script.forward({1 + job->rank()}).toInt();
    second.Accumulate((local * calls).sum());
    (averaged * calls).sum().backward();
    if (step.number() % 2 != 0) return;
    first.Update(step);
    second.Update(step);
  });
  EXPECT_OK(convoy::Train(
      scaffold, train,
      {.run_dir = run_dir, .last_step = last_step, .sinks = Sinks(), .show_progress = false}));
  return torch::rand({}).item<double>();
}

// In step 2 it freezes a weight and changes its momentum. After an odd step it holds a micro-batch.
// Its optimizer is a subclass with state, a buffer differs by rank, and a script fills a list.
double TrainChangedRun(const std::filesystem::path& run_dir, int64_t last_step) {
  struct Subclass final : optim::SGD {
    using SGD::SGD;
  };
  torch::manual_seed(5);
  nn::Module model;
  const Tensor trained = model.register_parameter("trained", torch::ones({2}));
  const Tensor frozen = model.register_parameter("frozen", torch::ones({2}));
  const Tensor seen = model.register_buffer("seen", torch::zeros({0}));
  torch::jit::Module script("Memory");
  script.register_attribute("items", c10::ListType::ofInts(), c10::List<int64_t>());
  script.define(
      "def forward(self, n: int) -> int:\n  self.items.append(n)\n  return len(self.items)\n");
  Subclass sgd(model.parameters(), optim::SGDOptions(0.01).momentum(0.9));
  std::vector<Tensor> history;

  Scaffold scaffold(*job);
  const DataParallelOptions options{.optimizer_state = StateOf({{"history", history}}),
                                    .share_buffers = false};
  auto replica = DataParallel::Create(scaffold, model, sgd, options).value();
  AddModule(scaffold, "memory", script);
  auto sampler = Sampler::Create(scaffold, {.size = 40, .global_batch = 2}).value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    const int64_t index = sampler.Batch(step).front() + sampler.Batch(step).front();
    seen.set_data(torch::cat({seen, torch::full({1}, static_cast<float>(job->rank() + 1))}));
    step.set_samples(static_cast<double>(step.number() + job->rank()));
    replica.Accumulate((trained * frozen).sum() * seen.sum() * script.forward({index}).toInt());
    if (step.number() % 2 != 0) return;
    replica.Update(step);
    history.push_back(trained.detach().clone());
    if (step.number() != 2) return;
    frozen.requires_grad_(false);
    dynamic_cast<optim::SGDOptions&>(sgd.param_groups()[0].options()).momentum(0.5);
  });
  EXPECT_OK(convoy::Train(
      scaffold, train,
      {.run_dir = run_dir, .last_step = last_step, .sinks = Sinks(), .show_progress = false}));
  return torch::rand({}).item<double>();
}

// `write` made the sample, at step 3.
void ExpectSampleGoesOn(const std::string& name, const Program& write, const Program& resume) {
  const TempDirectory own;
  const std::filesystem::path folder = job->communicator().BroadcastString(own.path()).value();
  CopyStoredRun(name, own / "resumed", [&](const auto& sample) { write(sample, 3); });
  ASSERT_OK(job->communicator().Barrier().Wait());
  const double drawn = resume(folder / "resumed", 6);
  const double expected = resume(folder / "straight", 6);
  if (job->is_chief()) {
    EXPECT_EQ(drawn, expected);
    ExpectSameState(folder / "resumed", folder / "straight", /*unlike=*/"torch_rng");
  }
  ASSERT_OK(job->communicator().Barrier().Wait());
}

TEST(StoredTorchRunTest, OfVersion1GoesOnAsIfItHadNeverStopped) {
  const auto with_sharding = [](bool shard) -> Program {
    return
        [shard](const auto& run_dir, int64_t last) { return TrainStoredRun(run_dir, last, shard); };
  };
  for (const bool shard : {false, true}) {
    ExpectSampleGoesOn("torch-run-v1", with_sharding(true), with_sharding(shard));
  }
}

// Its checkpoint does not say what the program gave, other than the learning rates.
TEST(StoredTorchRunTest, OfVersion1TakesAChangedMomentumAndKeepsItsScheduledRate) {
  const TempDirectory own;
  const std::filesystem::path folder = job->communicator().BroadcastString(own.path()).value();
  CopyStoredRun("torch-run-v1", own / "run", nullptr);
  ASSERT_OK(job->communicator().Barrier().Wait());
  Scaffold scaffold(*job);
  std::deque<StoredLearner> learners;
  for (const char* kind : {"sgd", "adam", "adamw", "rmsprop", "adagrad"}) {
    learners.emplace_back(scaffold, kind, /*shard=*/false);
  }
  auto& sgd = dynamic_cast<optim::SGDOptions&>(learners[0].optimizer->param_groups()[0].options());
  sgd.momentum(0.25);
  EXPECT_OK(convoy::Train(scaffold, scaffold.AddTrainOp("train", [] {}),
                          {.run_dir = folder / "run", .last_step = 3, .sinks = Sinks()}));
  EXPECT_EQ(sgd.momentum(), 0.25);
  EXPECT_EQ(sgd.lr(), 0.05);
  ASSERT_OK(job->communicator().Barrier().Wait());
}

TEST(StoredTorchRunTest, WithChangedFlagsAndDifferingCopiesGoesOnAsIfItHadNeverStopped) {
  if (job->size() != 2) GTEST_SKIP() << "Its ranks' own copies resume only on two ranks.";
  for (const char* sample : {"torch-changed-run-v1", "torch-changed-run-v2"}) {
    ExpectSampleGoesOn(sample, TrainChangedRun, TrainChangedRun);
  }
}

TEST(StoredTorchRunTest, OfVersion1WithPendingGradientsGoesOnAsIfItHadNeverStopped) {
  if (job->size() != 2) GTEST_SKIP() << "Its gradients resume only on two ranks.";
  ExpectSampleGoesOn("torch-pending-run-v1", TrainPendingRun, TrainPendingRun);
}

}  // namespace
}  // namespace convoy::test::workloads
