// Part of torch_equivalence, so run under mpirun.
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/schedulers/step_lr.h>

#include "convoy/checkpoint/tensor_source.h"
#include "convoy/torch/autocast.h"
#include "tests/adapters/workload.h"

namespace convoy::test::workloads {
namespace {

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

TEST(RealModelTest, ALayerThatIsUnfrozenAfterTheResume) {
  struct Thawing final : Workload {
    Thawing() {
      optimizer_ = std::make_unique<optim::AdamW>(model_->parameters(), optim::AdamWOptions(0.01));
      Thaw(0);
    }

    void Thaw(int64_t step) {
      for (Tensor& tensor : model_[0]->parameters()) tensor.requires_grad_(step >= 5);
    }

    void StepTogether(Step& step, const Tensor& x) override {
      Workload::StepTogether(step, x);
      Thaw(step.number() + 1);
    }

    void StepAlone(const Tensor& x) override {
      Workload::StepAlone(x);
      Thaw(++steps + 1);
    }

    int64_t steps = 0;
  };
  ExpectEquivalenceAndExactResume(Make<Thawing>);
}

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
    second = DataParallel::Create(scaffold, *generator, adamw,
                                  {.model_name = "generator",
                                   .optimizer_name = "adamw",
                                   .shard_optimizer = options_.shard_optimizer})
                 .value();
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
      const Tensor master = Trained()[i];
      EXPECT_TRUE(weights.equal(master.to(torch::kBFloat16)));
      EXPECT_FALSE(master.equal(weights.to(torch::kFloat)));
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

  // Sharding has shrunk each master to the rank's slice.
  std::vector<Tensor> Trained() override {
    if (!options_.shard_optimizer) return masters;
    std::vector<Tensor> wholes;
    for (size_t i = 0; i < masters.size(); ++i) {
      wholes.push_back(torch::empty(model_->parameters()[i].sizes()));
      EXPECT_OK(job->communicator().AllGather(ViewOf(masters[i]), ViewOf(wholes.back())).Wait());
    }
    return wholes;
  }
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

struct MixedPrecision final : Workload {
  MixedPrecision() {
    model_ = Mlp(torch::kFloat);
    UseSgd(model_->parameters());
  }

  Tensor Loss(const Tensor& x) override {
    const Autocast autocast(torch::kCPU);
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

 private:
  // Keeps the cache alive between the scopes, so that only DataParallel clears it.
  Autocast outer_{torch::kCPU, torch::kBFloat16, /*enabled=*/false};
};

TEST(RealModelTest, AutocastWithItsWeightCache) {
  ExpectEquivalenceAndExactResume(Make<MixedPrecision>);
}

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

  bool CanShard() const override { return false; }

  std::optional<optim::StepLR> schedule;
};

TEST(RealModelTest, AnOptimizerOfTheUsersOwnWithAScheduler) {
  ExpectEquivalenceAndExactResume(Make<OwnOptimizer>);
}

struct Clipped : Workload {
  Clipped() {
    UseSgd(model_->parameters());
    options_.gradient_hooks = {ClipGradientNorm(kMaxNorm)};
  }

  void StepAlone(const Tensor& x) override {
    optimizer_->zero_grad();
    Loss(x).backward();
    EXPECT_GT(nn::utils::clip_grad_norm_(model_->parameters(), kMaxNorm), kMaxNorm);
    optimizer_->step();
  }

  // libtorch adds 1e-6 to the norm.
  double Tolerance(const Tensor& /*trained*/) const override { return 1e-4; }

  static constexpr double kMaxNorm = 0.05;
};

TEST(RealModelTest, Clipping) { ExpectEquivalenceAndExactResume(Make<Clipped>); }

TEST(RealModelTest, AGradientHookOfTheUsersOwnSeesWholeGradients) {
  struct ClippedByHook final : Clipped {
    ClippedByHook() {
      options_.gradient_hooks = {[](Step& step, const NamedTensors& gradients) {
        ClipGradientNorm(kMaxNorm)(step, gradients);
      }};
    }
  };
  ExpectEquivalenceAndExactResume(Make<ClippedByHook>);
}

// The halves meet after step 3, where there are averaged gradients and a rank's own.
TEST(RealModelTest, GradientsThatAccumulateAcrossSteps) {
  struct Accumulating final : Workload {
    Accumulating() { UseSgd(model_->parameters()); }

    void StepTogether(Step& step, const Tensor& x) override {
      Loss(x).backward();
      replica_->Accumulate(Loss(x));
      if (step.number() % 2 == 0) replica_->Update(step);
    }

    void StepAlone(const Tensor& x) override {
      (2 * Loss(x)).backward();
      if (++steps % 2 == 1) return;
      optimizer_->step();
      optimizer_->zero_grad();
    }

    int steps = 0;
  };
  ExpectEquivalenceAndExactResume(Make<Accumulating>);
}

TEST(ShardingTest, AGradientReadsAsNanAndRefusesToBeScaled) {
  struct Meddler final : Workload {
    Meddler() { UseSgd(model_->parameters()); }

    void StepTogether(Step& step, const Tensor& x) override {
      Loss(x).backward();
      EXPECT_TRUE(model_->parameters().front().grad().isnan().all().item<bool>());
      EXPECT_THROW(nn::utils::clip_grad_norm_(model_->parameters(), 1), c10::Error);
      optimizer_->zero_grad();
      replica_->Update(step);
    }
  } workload;
  workload.set_sharded(true);
  ASSERT_OK(Train(workload, {.last_step = 1}));
}

TEST(ShardingTest, AnotherOptimizerOrOneWithStateIsRefused) {
  nn::Linear model(2, 2);
  const auto create = [&](optim::Optimizer& optimizer) {
    Scaffold scaffold(*job);
    return DataParallel::Create(scaffold, *model, optimizer, {.shard_optimizer = true}).status();
  };
  optim::RMSprop rmsprop(model->parameters());
  EXPECT_THAT(create(rmsprop), FailsWith(absl::StatusCode::kInvalidArgument, "Only libtorch's"));
  optim::AdamW adamw(model->parameters());
  model->weight.sum().backward();
  adamw.step();
  EXPECT_THAT(create(adamw), FailsWith(absl::StatusCode::kInvalidArgument, "has been stepped"));
}

// The model registers its layers in another order than it runs them.
TEST(GradientOrderTest, TheCheckpointHasTheOrderOfTheBackwardPass) {
  struct Reversed final : Workload {
    Reversed() {
      model_ = nn::Sequential{nn::Linear(nn::LinearOptions(3, 2).bias(false)),
                              nn::Linear(nn::LinearOptions(4, 3).bias(false))};
      model_->to(torch::kDouble);
      UseSgd(model_->parameters());
    }

    Tensor Loss(const Tensor& x) override {
      return ErrorOf(model_[0]->as<nn::Linear>()->forward(model_[1]->as<nn::Linear>()->forward(x)),
                     x);
    }
  };
  ExpectEquivalenceAndExactResume(Make<Reversed>);

  const TempDirectory own;
  const std::string run_dir = job->communicator().BroadcastString(own.path()).value();
  ASSERT_OK(Train(*Make<Reversed>(0), {.run_dir = run_dir, .last_step = 2}));
  if (!job->is_chief()) return;
  std::vector<int32_t> order(2);
  ASSERT_OK(OpenTensorSource(run_dir).value()->Read("optional/model_gradient_order",
                                                    std::as_writable_bytes(std::span(order))));
  EXPECT_THAT(order, ::testing::ElementsAre(0, 1));
}

}  // namespace
}  // namespace convoy::test::workloads
