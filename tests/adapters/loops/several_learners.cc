// Loops with more than one optimizer.
#include <torch/nn/modules/batchnorm.h>
#include <torch/optim/adam.h>

#include "convoy/torch/modules.h"
#include "tests/adapters/loops/loop.h"

namespace convoy::test::loops {
namespace {

// SGD for the matrices and Adam for the biases. Each is given to convoy with the whole model.
struct TwoOptimizers final : Loop {
  TwoOptimizers() {
    const std::vector<Tensor> all = net->parameters();
    learners = {{net.ptr(), Sgd({all[0], all[2]})},
                {net.ptr(), std::make_shared<optim::Adam>(std::vector{all[1], all[3]}, 0.05)}};
  }

  void Step(Driver& driver) override {
    Loss(driver.NextBatch()).backward();
    driver.Update(driver.step() % 2);
    driver.Update(1 - (driver.step() % 2));
  }
};

// Two heads on one trunk, which is in both optimizers.
struct SharedTrunk final : Loop {
  explicit SharedTrunk(bool joint) : has_one_loss(joint) {
    other->push_back(net->ptr<nn::LinearImpl>(0));
    other->push_back(nn::Linear(5, 1));
    other->to(torch::kDouble);
    learners.push_back({other.ptr(), Sgd(other->parameters())});
    can_shard = false;
  }

  void Step(Driver& driver) override {
    const Tensor x = driver.NextBatch();
    if (!has_one_loss) {
      Loss(x).backward();
      driver.Update(0);
      other->forward(x).square().mean().backward();
      return driver.Update(1);
    }
    (Loss(x) + other->forward(x).square().mean()).backward();
    if (driver.is_plain()) {
      for (const Learner& learner : learners) learner.optimizer->step();
      for (const size_t learner : {0, 1}) driver.ZeroGrad(learner);
    } else {
      for (const size_t learner : {0, 1}) driver.Update(learner);
    }
  }

  nn::Sequential other;
  bool has_one_loss;
};

struct GanStyle {
  bool detaches = true;
  bool generator_first = false;
  bool accumulates = false;
  int64_t steps_per_generator_update = 1;
  bool has_batch_norm = false;
};

// The generator's loss passes through the critic, and leaves gradients there.
struct Gan final : Loop {
  static constexpr size_t kCritic = 0;
  static constexpr size_t kGenerator = 1;

  explicit Gan(GanStyle chosen) : style(chosen) {
    if (style.has_batch_norm) {
      net = nn::Sequential{nn::Linear(4, 5), nn::BatchNorm1d(5), nn::Linear(5, 2)};
      net->to(torch::kDouble);
      matches_plain = false;
    }
    learners = {{net.ptr(), Sgd(net->parameters())},
                {generator.ptr(), Sgd(generator->parameters())}};
  }

  Tensor Verdict(const Tensor& x, double real) { return (net->forward(x) - real).square().mean(); }

  void Backward(Driver& driver, size_t learner, const Tensor& loss) const {
    style.accumulates ? driver.Accumulate(learner, loss) : loss.backward();
  }

  void TrainGenerator(Driver& driver, const Tensor& x) {
    if (driver.step() % style.steps_per_generator_update != 0) return;
    driver.ZeroGrad(kGenerator);
    Backward(driver, kGenerator, Verdict(generator->forward(x), 1));
    driver.Update(kGenerator);
  }

  void Step(Driver& driver) override {
    const Tensor x = driver.NextBatch();
    if (style.generator_first) TrainGenerator(driver, x);
    driver.ZeroGrad(kCritic);
    const Tensor fake = generator->forward(x);
    if (style.detaches) {
      Backward(driver, kCritic, Verdict(x, 1));
      Backward(driver, kCritic, Verdict(fake.detach(), 0));
    } else {
      Backward(driver, kCritic, Verdict(x, 1) + Verdict(fake, 0));
    }
    driver.Update(kCritic);
    if (!style.generator_first) TrainGenerator(driver, x);
  }

  GanStyle style;
  nn::Sequential generator = Network(4);
};

// One loss trains both, and the encoder is updated only in every `period`-th step.
struct EncoderAndDecoder final : Loop {
  explicit EncoderAndDecoder(int64_t steps) : period(steps) {
    learners.push_back({encoder.ptr(), Sgd(encoder->parameters())});
  }

  void Step(Driver& driver) override {
    const Tensor loss = Loss(encoder->forward(driver.NextBatch()));
    period == 1 ? loss.backward() : driver.Accumulate(1, loss);
    driver.Update(0);
    if (driver.step() % period == 0) driver.Update(1);
  }

  nn::Sequential encoder = Network(4);
  int64_t period;
};

// No optimizer has the target, which follows the network.
struct TargetNetwork final : Loop {
  TargetNetwork() { target->eval(); }

  Tensor Loss(const Tensor& x) override {
    return (net->forward(x) - target->forward(x).detach()).square().mean();
  }

  void AfterStep(int64_t /*step*/) override {
    for (size_t i = 0; i < net->parameters().size(); ++i) {
      target->parameters()[i].detach().lerp_(net->parameters()[i].detach(), 0.2);
    }
  }

  void Register(Scaffold& scaffold) override { AddModule(scaffold, "target", *target); }

  nn::Sequential target = Network();
};

}  // namespace

Loops LoopsWithSeveralLearners() {
  return {{"TwoOptimizers", Maker<TwoOptimizers>()},
          {"SharedTrunkWithOneLoss", Maker<SharedTrunk>(true)},
          {"SharedTrunkWithTwoLosses", Maker<SharedTrunk>(false)},
          {"Gan", Maker<Gan>(GanStyle{})},
          {"GanThatDoesNotDetach", Maker<Gan>(GanStyle{.detaches = false})},
          {"GanWithTheGeneratorFirst", Maker<Gan>(GanStyle{.generator_first = true})},
          {"GanThatAccumulates", Maker<Gan>(GanStyle{.accumulates = true})},
          {"GanWithASlowGenerator", Maker<Gan>(GanStyle{.steps_per_generator_update = 3})},
          {"GanWithBatchNorm", Maker<Gan>(GanStyle{.has_batch_norm = true})},
          {"EncoderAndDecoder", Maker<EncoderAndDecoder>(1)},
          {"SlowEncoderAndDecoder", Maker<EncoderAndDecoder>(2)},
          {"TargetNetwork", Maker<TargetNetwork>()}};
}

}  // namespace convoy::test::loops
