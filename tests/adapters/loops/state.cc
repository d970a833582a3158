// Loops that change something other than their weights. Most do it once, before the checkpoint, so
// that only what was saved can bring it back.
#include <ATen/CPUGeneratorImpl.h>
#include <torch/data/samplers/random.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/optim/schedulers/step_lr.h>

#include <cmath>

#include "tests/adapters/loops/loop.h"

#if __has_include(<torch/optim/schedulers/reduce_on_plateau_scheduler.h>)
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#define CONVOY_TEST_PLATEAU
#endif

namespace convoy::test::loops {
namespace {

constexpr int64_t kStepOfChange = 2;

struct ChangedOptions final : Loop {
  void AfterStep(int64_t step) override {
    auto& options =
        dynamic_cast<optim::SGDOptions&>(learners[0].optimizer->param_groups()[0].options());
    if (step == kStepOfChange) options.lr(0.03).momentum(0.5).weight_decay(0.1);
  }
};

struct StepSchedule final : Loop {
  void AfterStep(int64_t /*step*/) override { schedule.step(); }
  void Register(Scaffold& scaffold) override { AddScheduler(scaffold, schedule); }

  optim::StepLR schedule{*learners[0].optimizer, /*step_size=*/2, /*gamma=*/0.5};
};

#ifdef CONVOY_TEST_PLATEAU
struct PlateauSchedule final : Loop {
  void AfterStep(int64_t step) override { schedule.step(static_cast<float>(step)); }
  void Register(Scaffold& scaffold) override { AddScheduler(scaffold, schedule); }

  optim::ReduceLROnPlateauScheduler schedule{*learners[0].optimizer,
                                             optim::ReduceLROnPlateauScheduler::min, /*factor=*/0.5,
                                             /*patience=*/2};
};
#endif

// The first layer is thawed, and the last frozen.
struct Freezing final : Loop {
  Freezing() { Freeze(0, true); }

  void Freeze(size_t layer, bool frozen) {
    for (const Tensor& tensor : net[layer]->parameters()) tensor.requires_grad_(!frozen);
  }

  void AfterStep(int64_t step) override {
    if (step != kStepOfChange) return;
    Freeze(0, false);
    Freeze(2, true);
  }
};

struct ChangedMode final : Loop {
  Tensor Loss(const Tensor& x) override { return Loop::Loss(x) * (net[1]->is_training() ? 1 : 3); }

  void AfterStep(int64_t step) override {
    if (step == kStepOfChange) net[1]->eval();
  }
};

// Every second step goes only half of the way from the slow weights.
struct Lookahead final : optim::SGD {
  using SGD::SGD;

  Tensor step(LossClosure closure) override {
    const std::vector<Tensor>& weights = param_groups()[0].params();
    for (size_t i = slow.size(); i < weights.size(); ++i)
      slow.push_back(weights[i].detach().clone());
    SGD::step(closure);
    if (++steps % 2 != 0) return {};
    for (size_t i = 0; i < slow.size(); ++i) {
      weights[i].detach().copy_(slow[i].lerp_(weights[i].detach(), 0.5));
    }
    return {};
  }

  std::vector<Tensor> slow;
  int steps = 0;
};

struct SubclassOfSgd final : Loop {
  SubclassOfSgd() {
    const auto own =
        std::make_shared<Lookahead>(net->parameters(), optim::SGDOptions(0.1).momentum(0.9));
    learners[0].optimizer = own;
    learners[0].options.optimizer_state = StateOf({{"slow", own->slow}, {"steps", own->steps}});
    can_shard = false;
  }
};

// One buffer is empty until the first batch, and another grows in every step.
struct SizedLate final : Loop {
  void Step(Driver& driver) override {
    const Tensor x = driver.NextBatch();
    if (scale.numel() == 0) scale.resize_({x.size(1)}).fill_(1);
    history.set_data(torch::cat({history, scale.mul_(0.9).sum(0, true)}));
    (Loss(x * scale) * history.mean()).backward();
    driver.Update(0);
  }

  Tensor scale = net->register_buffer("scale", torch::empty({0}, torch::kDouble));
  Tensor history = net->register_buffer("history", torch::ones({1}, torch::kDouble));
};

struct FrozenMask final : Loop {
  FrozenMask() { learners[0] = {net.ptr(), Sgd(net->parameters()), {.average_decay = 0.5}}; }

  Tensor Loss(const Tensor& x) override {
    const Tensor scores = torch::cat({net->forward(x), x.slice(1, 0, 1)}, 1);
    return (scores + mask).softmax(1).slice(1, 0, 1).square().mean();
  }

  Tensor mask = net->register_parameter("mask", torch::tensor({0.0F, 0.0F, -INFINITY}),
                                        /*requires_grad=*/false);
};

// The loop clips the weights themselves, although the optimizer has their masters.
struct ClippedWeights final : Loop {
  ClippedWeights() {
    net->to(torch::kFloat);
    learners[0].optimizer = Sgd(learners[0].options.masters.For(net->parameters()));
  }

  Tensor Loss(const Tensor& x) override { return Loop::Loss(x.to(torch::kFloat)); }

  void Step(Driver& driver) override {
    if (driver.is_plain() && driver.step() == 1) learners[0].optimizer = Sgd(net->parameters());
    Loop::Step(driver);
  }

  void AfterStep(int64_t step) override {
    if (step % 3 != 0) return;
    for (const Tensor& weight : net->parameters()) weight.detach().clamp_(-0.2, 0.2);
  }
};

// Its state is registered as the same on all ranks, and is not.
struct StateThatDiffers final : Loop {
  explicit StateThatDiffers(int64_t size) : sums(torch::zeros({size}, torch::kDouble)) {
    matches_plain = has_equal_replicas = false;
  }

  void Step(Driver& driver) override {
    const Tensor x = driver.NextBatch();
    sums[-1].add_(x.sum() / 10);
    Loss(x + sums[-1]).backward();
    driver.Update(0);
  }

  void Register(Scaffold& scaffold) override { scaffold.AddVariable("sums", ViewOf(sums)); }

  Tensor sums;
};

struct DropoutAndBatchNorm final : Loop {
  explicit DropoutAndBatchNorm(bool share_buffers) {
    net = nn::Sequential{nn::Linear(4, 5), nn::BatchNorm1d(5), nn::Dropout(0.3), nn::Linear(5, 2)};
    net->to(torch::kDouble);
    learners = {{net.ptr(), Sgd(net->parameters()), {.share_buffers = share_buffers}}};
    matches_plain = false;
  }
};

// A hook's random numbers are its own, and come back after a resume like the training's.
struct RandomHook final : Loop {
  RandomHook() { matches_plain = false; }

  Tensor Loss(const Tensor& x) override { return Loop::Loss(x + noise); }
  void AfterStep(int64_t /*step*/) override { noise = torch::randn({4}, torch::kDouble) / 10; }
  void Register(Scaffold& scaffold) override { AddPerRankTensor(scaffold, "noise", noise); }

  Tensor noise = torch::zeros({}, torch::kDouble);
};

// It has one of each of libtorch's other things with state. The two tensors begin as one.
struct LooseState final : Loop {
  LooseState() { matches_plain = false; }

  void Step(Driver& driver) override {
    Tensor x = driver.NextBatch();
    x = x + (torch::rand({4}, generator, torch::kDouble) * hidden) +
        (mean * static_cast<int64_t>(order.next(1).value().front()));
    hidden = (hidden + x.mean(0)).tanh();
    mean = mean * 0.5;
    Loss(x / 10).backward();
    driver.Update(0);
  }

  void Register(Scaffold& scaffold) override {
    AddPerRankTensor(scaffold, "hidden", hidden);
    AddTensor(scaffold, "mean", mean);
    AddGenerator(scaffold, "generator", generator);
    AddSerializable(scaffold, "order", order);
  }

  Tensor hidden = torch::ones({4}, torch::kDouble);
  Tensor mean = hidden;
  at::Generator generator = at::detail::createCPUGenerator(5);
  torch::data::samplers::RandomSampler order{20};
};

}  // namespace

Loops LoopsWithState() {
  Loops loops = {{"ChangedOptions", Maker<ChangedOptions>()},
                 {"StepSchedule", Maker<StepSchedule>()},
                 {"Freezing", Maker<Freezing>()},
                 {"ChangedMode", Maker<ChangedMode>()},
                 {"SubclassOfSgd", Maker<SubclassOfSgd>()},
                 {"SizedLate", Maker<SizedLate>()},
                 {"FrozenMask", Maker<FrozenMask>()},
                 {"ClippedWeights", Maker<ClippedWeights>()},
                 {"SmallStateThatDiffers", Maker<StateThatDiffers>(1)},
                 {"LargeStateThatDiffers", Maker<StateThatDiffers>(20'000)},
                 {"DropoutAndSharedBatchNorm", Maker<DropoutAndBatchNorm>(true)},
                 {"DropoutAndOwnBatchNorm", Maker<DropoutAndBatchNorm>(false)},
                 {"RandomHook", Maker<RandomHook>()},
                 {"LooseState", Maker<LooseState>()}};
#ifdef CONVOY_TEST_PLATEAU
  loops["PlateauSchedule"] = Maker<PlateauSchedule>();
#endif
  return loops;
}

}  // namespace convoy::test::loops
