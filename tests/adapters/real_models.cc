// Part of torch_equivalence, so run under mpirun. Each workload does something that real models do.
// It must match plain libtorch on the whole batch, and resume to the same bits.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/optim/schedulers/step_lr.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <memory>
#include <optional>
#include <string>

#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/data_parallel.h"
#include "core/environment.h"
#include "examples/lm/autocast.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

extern Job* job;  // Set by main.

namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

constexpr int64_t kBatch = 12;
constexpr int64_t kSteps = 6;

Tensor Inputs() {
  return torch::arange(kSteps * kBatch * 4, torch::kDouble).square().sin().view({-1, 4});
}

nn::Sequential Mlp(at::ScalarType dtype, int64_t outputs = 2) {
  nn::Sequential model{nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, outputs)};
  model->to(dtype);
  return model;
}

Tensor ErrorOf(const Tensor& outputs, const Tensor& x) {
  return (outputs.to(torch::kDouble) - x.slice(1, 0, 2)).square().mean();
}

class Workload {
 public:
  virtual ~Workload() = default;

  virtual Tensor Loss(const Tensor& x) { return ErrorOf(model_->forward(x), x); }
  virtual std::vector<Tensor> Trained() { return model_->parameters(); }
  // The distance to the lone twin that rounding explains, as a share of how far training has gone.
  virtual double Tolerance(const Tensor& /*trained*/) const { return 1e-9; }

  virtual void Join(Scaffold& scaffold) {
    replica_ = DataParallel::Create(scaffold, *model_, *optimizer_, options_).value();
  }

  virtual void StepTogether(Step& step, const Tensor& x) {
    Loss(x).backward();
    replica_->Update(step);
  }

  virtual void StepAlone(const Tensor& x) {
    optimizer_->zero_grad();
    Loss(x).backward();
    optimizer_->step();
  }

 protected:
  void UseSgd(const std::vector<Tensor>& tensors) {
    optimizer_ = std::make_unique<optim::SGD>(tensors, optim::SGDOptions(0.1).momentum(0.9));
  }

  nn::Sequential model_ = Mlp(torch::kDouble);
  std::shared_ptr<optim::Optimizer> optimizer_;
  DataParallelOptions options_;
  std::optional<DataParallel> replica_;
};

absl::Status Train(Workload& workload, TrainingOptions options, bool evaluates = false) {
  const Tensor inputs = Inputs();
  Scaffold scaffold(*job);
  workload.Join(scaffold);
  auto sampler = Sampler::Create(scaffold, {inputs.size(0), kBatch, 0, /*shuffle=*/false}).value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    workload.StepTogether(step, inputs.index_select(0, TensorOf(sampler.Batch(step))));
  });
  const auto score = [&](EvaluationBatch& batch) { batch.Log("loss", workload.Loss(inputs)); };
  if (evaluates) options.hooks = {EvaluationHook({1, 1, score}, {.steps = 2})};
  options.show_progress = false;
  auto session = MonitoredTrainingSession(scaffold, options).value();
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  return session.Close();
}

template <typename W>
std::unique_ptr<Workload> Make(uint64_t seed) {
  torch::manual_seed(seed);
  return std::make_unique<W>();
}

double Distance(const Tensor& a, const Tensor& b) {
  return (a.to(torch::kDouble) - b.to(torch::kDouble)).norm().item<double>();
}

// Only the straight run evaluates, which must make no difference either.
void ExpectEquivalenceAndExactResume(std::unique_ptr<Workload> (*make)(uint64_t seed)) {
  const auto alone = make(0);
  for (const Tensor& x : Inputs().split(kBatch)) alone->StepAlone(x);

  const auto straight = make(job->rank());  // Only the chief's weights count.
  ASSERT_OK(Train(*straight, {.last_step = kSteps}, /*evaluates=*/true));

  const TempDirectory own;
  const std::string run_dir = job->communicator().BroadcastString(own.path()).value();
  ASSERT_OK(Train(*make(0), {.run_dir = run_dir, .last_step = 3}));
  const auto resumed = make(99);
  ASSERT_OK(Train(*resumed, {.run_dir = run_dir, .last_step = kSteps}));
  ASSERT_OK(job->communicator().Barrier().Wait());

  const std::vector<Tensor> initial = make(0)->Trained();
  for (size_t i = 0; i < initial.size(); ++i) {
    const Tensor expected = alone->Trained()[i];
    const Tensor actual = straight->Trained()[i];
    const double allowed = alone->Tolerance(expected) * Distance(expected, initial[i]);
    EXPECT_LT(Distance(actual, expected), allowed) << "tensor " << i;
    EXPECT_TRUE(resumed->Trained()[i].equal(actual)) << "tensor " << i;
  }
}

struct MixedDtypes final : Workload {
  MixedDtypes() {
    model_ = nn::Sequential{nn::Linear(4, 2), nn::Linear(4, 2), nn::Linear(4, 2)};
    model_[0]->to(torch::kDouble);
    model_[2]->to(torch::kBFloat16);
    UseSgd(model_->parameters());
  }

  Tensor Loss(const Tensor& x) override {
    Tensor loss = torch::zeros({}, torch::kDouble);
    for (const auto& child : model_->children()) {
      auto& layer = *child->as<nn::Linear>();
      loss = loss + ErrorOf(layer.forward(x.to(layer.weight.dtype())), x);
    }
    return loss;
  }

  double Tolerance(const Tensor& trained) const override {
    if (trained.dtype() == torch::kBFloat16) return 0.05;
    return trained.dtype() == torch::kFloat ? 1e-5 : 1e-9;
  }
};

TEST(RealModelTest, MixedDtypes) { ExpectEquivalenceAndExactResume(Make<MixedDtypes>); }

struct ParameterGroups final : Workload {
  ParameterGroups() {
    const auto group = [&](size_t layer, double rate, double decay) {
      auto options = std::make_unique<optim::AdamWOptions>(rate);
      options->weight_decay(decay);
      return optim::OptimizerParamGroup(model_[layer]->parameters(), std::move(options));
    };
    optimizer_ = std::make_unique<optim::AdamW>(std::vector{group(0, 0.01, 0.5), group(2, 0.1, 0)},
                                                optim::AdamWOptions());
  }
};

TEST(RealModelTest, ParameterGroups) { ExpectEquivalenceAndExactResume(Make<ParameterGroups>); }

// The generator's backward pass goes through the critic, and leaves gradients there.
struct Adversaries final : Workload {
  Adversaries() { UseSgd(model_->parameters()); }

  Tensor Loss(const Tensor& x) override { return Verdict(generator->forward(x), 1); }
  Tensor Verdict(const Tensor& x, double real) {
    return (model_->forward(x) - real).square().mean();
  }

  void TrainCritic(const Tensor& x) {
    optimizer_->zero_grad();
    (Verdict(x, 1) + Verdict(generator->forward(x).detach(), 0)).backward();
  }

  void Join(Scaffold& scaffold) override {
    Workload::Join(scaffold);
    second = DataParallel::Create(scaffold, *generator, adamw, {"generator", "adamw"}).value();
  }

  void StepTogether(Step& step, const Tensor& x) override {
    TrainCritic(x);
    replica_->Update(step);
    Loss(x).backward();
    second->Update(step);
  }

  void StepAlone(const Tensor& x) override {
    TrainCritic(x);
    optimizer_->step();
    adamw.zero_grad();
    Loss(x).backward();
    adamw.step();
  }

  std::vector<Tensor> Trained() override {
    std::vector<Tensor> all = model_->parameters();
    for (const Tensor& tensor : generator->parameters()) all.push_back(tensor);
    return all;
  }

  nn::Sequential generator = Mlp(torch::kDouble, 4);
  optim::AdamW adamw{generator->parameters(), optim::AdamWOptions(0.01)};
  std::optional<DataParallel> second;
};

TEST(RealModelTest, TwoModelsWithTwoOptimizers) {
  ExpectEquivalenceAndExactResume(Make<Adversaries>);
}

// Ranks are like one process that normalizes each share by itself, and keeps the first's
// statistics.
struct BatchNorm final : Workload {
  BatchNorm() {
    model_ = nn::Sequential{nn::Linear(nn::LinearOptions(4, 8).bias(false)), nn::BatchNorm1d(8),
                            nn::Linear(8, 2)};
    model_->to(torch::kDouble);
    UseSgd(model_->parameters());
  }

  void StepAlone(const Tensor& x) override {
    optimizer_->zero_grad();
    std::vector<Tensor> first;
    for (const Tensor& share : x.chunk(job->size())) {
      (Loss(share) / job->size()).backward();
      if (!first.empty()) continue;
      for (const Tensor& buffer : model_->buffers()) first.push_back(buffer.clone());
    }
    for (size_t i = 0; i < first.size(); ++i) model_->buffers()[i].copy_(first[i]);
    optimizer_->step();
  }

  std::vector<Tensor> Trained() override {
    std::vector<Tensor> all = model_->parameters();
    for (const Tensor& buffer : model_->buffers()) all.push_back(buffer);
    return all;
  }
};

TEST(RealModelTest, BatchNormBuffers) { ExpectEquivalenceAndExactResume(Make<BatchNorm>); }

// The rate is so low that a 16-bit weight would round most steps away.
struct Masters : Workload {
  Masters() {
    model_ = Mlp(torch::kFloat);
    masters = options_.masters.For(model_->parameters());
    model_->to(torch::kBFloat16);
    optimizer_ = std::make_unique<optim::SGD>(masters, optim::SGDOptions(1e-3).momentum(0.9));
  }

  Tensor Loss(const Tensor& x) override {
    return ErrorOf(model_->forward(x.to(torch::kBFloat16)), x);
  }

  void StepTogether(Step& step, const Tensor& x) override {
    Workload::StepTogether(step, x);
    for (size_t i = 0; i < masters.size(); ++i) {
      const Tensor weights = model_->parameters()[i];
      EXPECT_TRUE(weights.equal(masters[i].to(torch::kBFloat16)));
      EXPECT_FALSE(masters[i].equal(weights.to(torch::kFloat)));
    }
  }

  void StepAlone(const Tensor& x) override {
    const std::vector<Tensor> weights = model_->parameters();
    const std::vector<Tensor> gradients = torch::autograd::grad({Loss(x)}, weights);
    for (size_t i = 0; i < masters.size(); ++i) {
      masters[i].mutable_grad() = gradients[i].to(torch::kFloat);
    }
    optimizer_->step();
    for (size_t i = 0; i < masters.size(); ++i) weights[i].detach().copy_(masters[i].detach());
  }

  std::vector<Tensor> Trained() override { return masters; }
  double Tolerance(const Tensor& /*trained*/) const override { return 0.03; }

  std::vector<Tensor> masters;
};

TEST(RealModelTest, ShortWeightsWithMasters) { ExpectEquivalenceAndExactResume(Make<Masters>); }

TEST(RealModelTest, MastersFollowWeightsThatAreLoadedAfterThem) {
  struct LoadedLate final : Masters {
    LoadedLate() { model_->parameters().front().detach().fill_(3); }
  } workload;
  ASSERT_OK(Train(workload, {.last_step = 1}));
  EXPECT_LT((workload.masters.front() - 3).abs().max().item<double>(), 0.01);
}

TEST(RealModelTest, AnOptimizerThatBypassesTheMastersIsRefused) {
  nn::Linear model(2, 2);
  MasterWeights masters;
  masters.For(model->parameters());
  optim::SGD sgd(model->parameters(), 0.1);
  Scaffold scaffold(*job);
  EXPECT_THAT(DataParallel::Create(scaffold, *model, sgd, {.masters = masters}).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "'weight', which has a master"));
}

struct Autocast final : Workload {
  Autocast() {
    model_ = Mlp(torch::kFloat);
    UseSgd(model_->parameters());
  }

  Tensor Loss(const Tensor& x) override {
    const lm::Bf16Autocast autocast(torch::kCPU);
    const Tensor outputs = model_->forward(x.to(torch::kFloat));
    EXPECT_TRUE(outputs.dtype() == torch::kBFloat16);
    return ErrorOf(outputs, x);
  }

  void StepTogether(Step& step, const Tensor& x) override {
    replica_->Accumulate(Loss(x) / 2);
    (Loss(x) / 2).backward();
    replica_->Update(step);
    const torch::NoGradGuard no_grad;
    Loss(x);  // Leaves copies in the cache through which no gradient would flow.
  }

  void StepAlone(const Tensor& x) override {
    Workload::StepAlone(x);
    at::autocast::clear_cache();
  }

  double Tolerance(const Tensor& /*trained*/) const override { return 0.05; }
};

TEST(RealModelTest, AutocastWithItsWeightCache) { ExpectEquivalenceAndExactResume(Make<Autocast>); }

// Steps along the gradient over a running mean of its size.
class Normalizer final : public optim::Optimizer, public State {
 public:
  struct Options final : optim::OptimizerCloneableOptions<Options> {
    double get_lr() const override { return rate; }
    void set_lr(const double lr) override { rate = lr; }

    double rate = 0.05;
  };

  explicit Normalizer(const std::vector<Tensor>& tensors)
      : Optimizer(tensors, std::make_unique<Options>()),
        sizes_(torch::ones({std::ssize(tensors)}, torch::kDouble)) {}

  Tensor step(LossClosure /*closure*/) override {
    const torch::NoGradGuard no_grad;
    int64_t index = 0;
    for (const Tensor& tensor : param_groups_.front().params()) {
      const Tensor size = sizes_[index++].lerp_(tensor.grad().norm(), 0.3);
      tensor.sub_(tensor.grad() / size, param_groups_.front().options().get_lr());
    }
    return {};
  }

  absl::Status Save(StateWriter& writer) const override {
    WriteTensor(writer, "sizes", sizes_);
    return absl::OkStatus();
  }

  absl::Status Restore(StateReader& reader) override {
    ReadTensorInto(reader, "sizes", sizes_);
    return absl::OkStatus();
  }

 private:
  Tensor sizes_;
};

struct OwnOptimizer final : Workload {
  OwnOptimizer() {
    auto own = std::make_shared<Normalizer>(model_->parameters());
    options_.optimizer_state = own;
    optimizer_ = own;
    schedule.emplace(*own, /*step_size=*/2, /*gamma=*/0.5);
  }

  void Join(Scaffold& scaffold) override {
    Workload::Join(scaffold);
    AddScheduler(scaffold, *schedule);
  }

  void StepTogether(Step& step, const Tensor& x) override {
    Workload::StepTogether(step, x);
    schedule->step();
  }

  void StepAlone(const Tensor& x) override {
    Workload::StepAlone(x);
    schedule->step();
  }

  std::optional<optim::StepLR> schedule;
};

TEST(RealModelTest, AnOptimizerOfTheUsersOwnWithAScheduler) {
  ExpectEquivalenceAndExactResume(Make<OwnOptimizer>);
}

// One of the modules that export_scripts.py has written into $SCRIPTS.
struct Script : Workload {
  explicit Script(const std::string& name)
      : script(torch::jit::load(FromEnvironment("SCRIPTS").value() + "/" + name + ".pt")) {
    for (const Tensor& parameter : script.parameters()) parameters.push_back(parameter);
    UseSgd(parameters);
  }

  absl::StatusOr<DataParallel> Create(Scaffold& scaffold) {
    return DataParallel::Create(scaffold, script, *optimizer_);
  }

  void Join(Scaffold& scaffold) override { replica_ = Create(scaffold).value(); }

  Tensor Loss(const Tensor& x) override {
    EXPECT_EQ(script.is_training(), at::GradMode::is_enabled());
    return ErrorOf(script.forward({x.to(torch::kFloat)}).toTensor(), x);
  }

  std::vector<Tensor> Trained() override { return parameters; }
  double Tolerance(const Tensor& /*trained*/) const override { return 1e-4; }

  torch::jit::Module script;
  std::vector<Tensor> parameters;
};

TEST(ScriptTest, AScriptedModuleWithMutableAttributes) {
  ExpectEquivalenceAndExactResume(
      [](uint64_t) -> std::unique_ptr<Workload> { return std::make_unique<Script>("Stateful"); });
}

TEST(ScriptTest, ATracedModule) {
  ExpectEquivalenceAndExactResume(
      [](uint64_t) -> std::unique_ptr<Workload> { return std::make_unique<Script>("Traced"); });
}

// A resumed run's first call stands for an unbroken run's later one. The weights would round most
// of such a difference away.
TEST(ScriptTest, TheFirstCallGivesTheSameGradientsAsLaterOnes) {
  Script workload("Traced");
  Scaffold scaffold(*job);
  workload.Join(scaffold);
  const auto gradient = [&] {
    return torch::autograd::grad({workload.Loss(Inputs())}, workload.parameters).front();
  };
  const Tensor first = gradient();
  for (int call = 2; call <= 4; ++call) EXPECT_TRUE(gradient().equal(first)) << call;
}

TEST(ScriptTest, StateThatCannotBeSavedIsRefusedByName) {
  Script workload("KeepsAList");
  Scaffold scaffold(*job);
  EXPECT_THAT(workload.Create(scaffold).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "'history', a List[int]"));
}

// It fails the job, so it needs a process of its own.
TEST(FailingScriptTest, AReplacedBufferIsRefusedByName) {
  Script workload("ReplacesABuffer");
  EXPECT_THAT(Train(workload, {.last_step = 2}),
              FailsWith(absl::StatusCode::kInvalidArgument, "has replaced 'mean'"));
}

}  // namespace
}  // namespace convoy::test
