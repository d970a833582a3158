// Run under mpirun: each test trains a model on all ranks, and a twin on the whole batch with plain
// libtorch, and compares the two.
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/sgd.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <cmath>
#include <functional>
#include <map>
#include <string>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

Job* job = nullptr;  // Set by main.

namespace {

using torch::Tensor;
using Weights = std::map<std::string, Tensor>;

constexpr int64_t kSamples = 42;
constexpr int64_t kSteps = 5;

Tensor Random(at::IntArrayRef shape) { return torch::randn(shape, torch::kDouble); }

std::vector<Tensor> TensorsOf(const Weights& weights) {
  std::vector<Tensor> tensors;
  for (const auto& [name, tensor] : weights) tensors.push_back(tensor);
  return tensors;
}

void ExpectSameOnAllRanks(const Tensor& tensor) {
  const Tensor chiefs = tensor.detach().clone(at::MemoryFormat::Contiguous);
  ASSERT_OK(job->communicator().Broadcast(ViewOf(chiefs)).Wait());
  EXPECT_TRUE(chiefs.equal(tensor));
}

// In doubles, so that "within rounding" is a tight bound.
class EquivalenceTest : public ::testing::Test {
 protected:
  EquivalenceTest() {
    torch::manual_seed(7);
    inputs_ = Random({kSamples, 2, 4, 4});
  }

  Weights MakeWeights(uint64_t seed) const {
    torch::manual_seed(seed);
    Weights weights = {
        {"conv", Random({3, 2, 3, 3})}, {"dense", Random({2, 12})}, {"bias", Random({2})}};
    for (auto& [name, tensor] : weights) tensor.mul_(0.3).requires_grad_();
    if (adjust_) adjust_(weights);
    return weights;
  }

  static Tensor Outputs(const Weights& w, const Tensor& x) {
    return torch::linear(torch::conv2d(x, w.at("conv")).tanh().flatten(1), w.at("dense"),
                         w.at("bias"));
  }

  // The samples are in order, so that sample i of the data is in step i / global_batch_ + 1.
  Weights TrainOnAllRanks(bool shard) {
    Weights weights = MakeWeights(job->rank());  // Only the chief's count.
    const auto optimizer = make_optimizer_(TensorsOf(weights));
    Scaffold scaffold(*job);
    auto replica =
        DataParallel::Create(scaffold, {.parameters = {weights.begin(), weights.end()}}, *optimizer,
                             {.sync = {.bucket_bytes = 1}, .shard_optimizer = shard})
            .value();
    auto sampler =
        Sampler::Create(scaffold, {kSamples, global_batch_, 0, /*shuffle=*/false}).value();
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      const Tensor indices = TensorOf(sampler.Batch(step));
      update_(replica, step, [&] { return loss_(weights, indices); });
    });
    auto session =
        MonitoredTrainingSession(
            scaffold, {.last_step = kSteps, .show_progress = false, .on_non_finite = std::nullopt})
            .value();
    while (!session.ShouldStop()) session.Run(train).IgnoreError();
    EXPECT_OK(session.Close());
    return weights;
  }

  Weights TrainAlone() {
    Weights weights = MakeWeights(0);
    const auto optimizer = make_optimizer_(TensorsOf(weights));
    for (int64_t step = 0; step < kSteps; ++step) {
      if (step + 1 == skipped_step_) continue;
      optimizer->step([&] {
        for (auto& [name, tensor] : weights) tensor.mutable_grad().reset();
        Tensor loss =
            loss_(weights, torch::arange(step * global_batch_, (step + 1) * global_batch_));
        loss.backward();
        return loss;
      });
    }
    return weights;
  }

  void ExpectEquivalent() {
    const Weights alone = TrainAlone();
    EXPECT_FALSE(alone.at("dense").allclose(MakeWeights(0).at("dense")));
    for (const bool shard : {false, true}) {
      if (shard && !can_shard_) continue;
      for (const auto& [name, tensor] : TrainOnAllRanks(shard)) {
        EXPECT_LT((tensor - alone.at(name)).abs().max().item<double>(), 1e-9) << name << shard;
        ExpectSameOnAllRanks(tensor);
      }
    }
  }

  using Loss = std::function<Tensor()>;

  Tensor inputs_;
  int64_t global_batch_ = 6;
  int64_t skipped_step_ = 0;
  bool can_shard_ = true;
  std::function<void(Weights&)> adjust_;
  std::function<Tensor(const Weights&, const Tensor&)> loss_ = [this](const Weights& w,
                                                                      const Tensor& i) {
    return Outputs(w, inputs_.index_select(0, i)).square().mean();
  };
  std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<Tensor>)> make_optimizer_ =
      [](const std::vector<Tensor>& tensors) {
        return std::make_unique<torch::optim::SGD>(tensors,
                                                   torch::optim::SGDOptions(0.05).momentum(0.9));
      };
  std::function<void(DataParallel&, Step&, const Loss&)> update_ = [](auto& replica, Step& step,
                                                                      const Loss& loss) {
    loss().backward();
    replica.Update(step);
  };
};

TEST_F(EquivalenceTest, WithEvenShares) { ExpectEquivalent(); }

TEST_F(EquivalenceTest, WithUnevenShares) {
  global_batch_ = 7;
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, WhenRanksHaveNoSample) {
  global_batch_ = 1;
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, WhenRanksWithNoSampleSkipBackward) {
  global_batch_ = 1;
  update_ = [](DataParallel& replica, Step& step, const Loss& loss) {
    if (step.samples() > 0) loss().backward();
    replica.Update(step);
  };
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, WithAccumulationAndRepeatedBackward) {
  global_batch_ = 7;
  update_ = [](DataParallel& replica, Step& step, const Loss& loss) {
    replica.Accumulate(loss() * 0.25);
    (loss() * 0.25).backward();
    (loss() * 0.25).backward();
    replica.Accumulate(loss() * 0.25);
    replica.Update(step);
  };
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, WithTiedFrozenUnusedAndChannelsLastWeights) {
  adjust_ = [](Weights& w) {
    w["conv"] = w["conv"].detach().contiguous(at::MemoryFormat::ChannelsLast).requires_grad_();
    w["bias"].requires_grad_(false);
    w["never"] = Random({3}).requires_grad_();  // AdamW would decay it, given a zero gradient.
    w["rarely"] = Random({1}).requires_grad_();
    w["tied"] = w["dense"];
  };
  loss_ = [this](const Weights& w, const Tensor& i) {
    Tensor loss =
        Outputs(w, inputs_.index_select(0, i)).square().mean() + w.at("tied").square().sum();
    if (i.eq(8).any().item<bool>()) loss = loss + (w.at("rarely").square().sum() / i.size(0));
    return loss;
  };
  make_optimizer_ = [](std::vector<Tensor> tensors) {
    tensors.pop_back();  // The tied one.
    return std::make_unique<torch::optim::AdamW>(
        tensors, torch::optim::AdamWOptions(0.01).weight_decay(0.5));
  };
  ExpectEquivalent();
}

// Autograd makes the offset's gradient a view of one that the layers below have yet to read.
TEST_F(EquivalenceTest, WhenAGradientSharesMemoryWithTheBackwardPass) {
  global_batch_ = job->size();
  adjust_ = [](Weights& w) { w["z_offset"] = Random({2}).requires_grad_(); };
  loss_ = [this](const Weights& w, const Tensor& i) {
    const Tensor outputs = Outputs(w, inputs_.index_select(0, i));
    const Tensor offset = w.at("z_offset").view({1, 2});
    const Tensor sum = outputs + offset;
    // Makes sure that the first bucket is averaged before those layers run.
    if (i.size(0) == 1) {
      outputs.register_hook(
          [](const Tensor&) { ThrowIfFailed(job->communicator().Barrier().Wait()); });
    }
    return sum.square().mean();
  };
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, WithLbfgs) {
  can_shard_ = false;
  global_batch_ = 7;
  make_optimizer_ = [](const std::vector<Tensor>& tensors) {
    return std::make_unique<torch::optim::LBFGS>(tensors,
                                                 torch::optim::LBFGSOptions(0.1).max_iter(2));
  };
  update_ = [](DataParallel& replica, Step& step, const Loss& loss) {
    replica.Update(step, [&] {
      Tensor value = loss();
      value.backward();
      return value;
    });
  };
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, WithEveryOptionOfSgd) {
  using Options = torch::optim::SGDOptions;
  for (const Options& options :
       {Options(0.05), Options(0.05).weight_decay(0.2).momentum(0.8).dampening(0.3),
        Options(0.05).weight_decay(0.1).momentum(0.7).nesterov(true)}) {
    make_optimizer_ = [&](const std::vector<Tensor>& tensors) {
      return std::make_unique<torch::optim::SGD>(tensors, options);
    };
    ExpectEquivalent();
  }
}

TEST_F(EquivalenceTest, WithEveryOptionOfAdamAndAdamW) {
  for (const bool amsgrad : {false, true}) {
    const auto set = [amsgrad](auto options) {
      return options.betas({0.8, 0.5}).eps(1e-3).weight_decay(0.3).amsgrad(amsgrad);
    };
    make_optimizer_ = [&](const std::vector<Tensor>& tensors) {
      return std::make_unique<torch::optim::Adam>(tensors, set(torch::optim::AdamOptions(0.05)));
    };
    ExpectEquivalent();
    make_optimizer_ = [&](const std::vector<Tensor>& tensors) {
      return std::make_unique<torch::optim::AdamW>(tensors, set(torch::optim::AdamWOptions(0.05)));
    };
    ExpectEquivalent();
  }
}

TEST_F(EquivalenceTest, ANanInAnEarlierPassSkipsTheStepToo) {
  skipped_step_ = 2;
  update_ = [](DataParallel& replica, Step& step, const Loss& loss) {
    (loss() * (step.number() == 2 && job->is_chief() ? NAN : 0.5)).backward();
    (loss() * 0.5).backward();
    replica.Update(step);
  };
  ExpectEquivalent();
}

TEST_F(EquivalenceTest, OneRanksNanSkipsTheStepOnAll) {
  skipped_step_ = 3;
  update_ = [](DataParallel& replica, Step& step, const Loss& loss) {
    (loss() * (step.number() == 3 && job->rank() == job->size() - 1 ? NAN : 1.0)).backward();
    replica.Update(step);
    EXPECT_EQ(step.gradients_finite(), step.number() != 3);
  };
  ExpectEquivalent();
}

TEST(ReplicaTest, RanksShareBuffersButNotRandomNumbers) {
  torch::manual_seed(1);
  const Tensor weight = Random({1}).requires_grad_();
  const Tensor statistic = torch::zeros({1});
  torch::optim::SGD sgd(std::vector{weight}, 0.1);
  Scaffold scaffold(*job);
  auto replica = DataParallel::Create(scaffold, {{{"w", weight}}, {{"s", statistic}}}, sgd).value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    statistic.add_(job->rank() + 1);
    replica.Update(step);
    return torch::rand({1}).item<double>();
  });
  auto session = MonitoredTrainingSession(scaffold, {.show_progress = false}).value();
  const double drawn = session.Run(train).value();
  EXPECT_OK(session.Close());

  EXPECT_EQ(statistic.item<float>(), 1);
  std::vector<double> all(job->size());
  ASSERT_OK(job->communicator().AllGather(drawn, all).Wait());
  EXPECT_EQ(std::ranges::count(all, drawn), 1);
}

// Two models of one size, whose buckets could be taken for each other's.
TEST(ReplicaTest, OneBackwardPassAveragesTwoModelsApartWhateverEachRankUses) {
  const auto zero = [] { return torch::zeros({1}, torch::kDouble).requires_grad_(); };
  const Tensor a = zero();
  const Tensor rare = zero();
  const Tensor b = zero();
  const Tensor c = zero();
  torch::optim::SGD first_sgd(std::vector{a, rare}, 1);
  torch::optim::SGD second_sgd(std::vector{b, c}, 1);
  Scaffold scaffold(*job);
  auto first = DataParallel::Create(scaffold, {{{"a", a}, {"rare", rare}}}, first_sgd).value();
  auto second =
      DataParallel::Create(scaffold, {{{"b", b}, {"c", c}}}, second_sgd, {"second", "second_sgd"})
          .value();
  const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
    if (step.number() == 2 && !job->is_chief()) {
      step.set_samples(0);
    } else {
      const Tensor loss = (100 * (b + c)) + a;
      (job->is_chief() ? loss + (6 * rare) : loss).sum().backward();
    }
    second.Update(step);
    first.Update(step);
  });
  auto session = MonitoredTrainingSession(scaffold, {.show_progress = false}).value();
  for (int step = 0; step < 2; ++step) ASSERT_OK(session.Run(train));
  EXPECT_OK(session.Close());

  EXPECT_EQ(a.item<double>(), -2);
  EXPECT_DOUBLE_EQ(rare.item<double>(), -6 - (6.0 / job->size()));
  EXPECT_EQ(b.item<double>(), -200);
  EXPECT_EQ(c.item<double>(), -200);
}

TEST(ReplicaTest, TheLossAndMetricsOfMicroBatchesCountByTheirSamples) {
  const Tensor weight = Random({1}).requires_grad_();
  torch::optim::SGD sgd(std::vector{weight}, 0.1);
  Scaffold scaffold(*job);
  auto replica = DataParallel::Create(scaffold, {{{"w", weight}}}, sgd).value();
  const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
    for (const int samples : {3, job->is_chief() ? 0 : 1}) {
      step.set_samples(samples);
      step.Log("size", samples);
      replica.Accumulate(weight.sum());
    }
    replica.Update(step);
    return job->is_chief() ? 1.0 : 0.0;
  });
  Metrics metrics;
  const auto read = [&](AfterRunContext& run) { metrics = run.ReadMetrics().value(); };
  ASSERT_OK(Train(scaffold, train,
                  {.last_step = 1, .hooks = {PeriodicHook("read", {.steps = 1}, read)}}));
  const double workers = job->size() - 1;
  EXPECT_DOUBLE_EQ(metrics.at("loss"), 3 / (3 + (4 * workers)));
  EXPECT_DOUBLE_EQ(metrics.at("size"), (9 + (10 * workers)) / (3 + (4 * workers)));
}

TEST(ReplicaTest, AnOptimizedTensorOutsideTheModelIsRefused) {
  torch::optim::SGD sgd(std::vector{Random({2, 5}).requires_grad_()}, 0.1);
  Scaffold scaffold(*job);
  EXPECT_THAT(DataParallel::Create(scaffold, ModelTensors(), sgd).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "shape [2, 5] that is no parameter"));
}

}  // namespace
}  // namespace convoy::test

int main(int argc, char** argv) {
  GTEST_FLAG_SET(brief, true);
  ::testing::InitGoogleMock(&argc, argv);
  return convoy::Main([](convoy::Job& job) {
    convoy::test::job = &job;
    return RUN_ALL_TESTS() == 0 ? absl::OkStatus() : absl::InternalError("Tests failed.");
  });
}
