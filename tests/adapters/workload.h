// A workload does something that real models do. It must match plain libtorch on the whole batch,
// and resume to the same bits, with its optimizer whole or sharded.
#pragma once

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <memory>
#include <optional>
#include <string>

#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/sampler.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

extern Job* job;  // Set by main.

namespace workloads {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

inline constexpr int64_t kBatch = 12;
inline constexpr int64_t kSteps = 6;

inline Tensor Inputs() {
  return torch::arange(kSteps * kBatch * 4, torch::kDouble).square().sin().view({-1, 4});
}

inline nn::Sequential Mlp(at::ScalarType dtype, int64_t outputs = 2) {
  nn::Sequential model{nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, outputs)};
  model->to(dtype);
  return model;
}

inline Tensor ErrorOf(const Tensor& outputs, const Tensor& x) {
  return (outputs.to(torch::kDouble) - x.slice(1, 0, 2)).square().mean();
}

class Workload {
 public:
  virtual ~Workload() = default;

  virtual Tensor Loss(const Tensor& x) { return ErrorOf(model_->forward(x), x); }
  virtual std::vector<Tensor> Trained() { return model_->parameters(); }
  // The distance to the lone twin that rounding explains, as a share of how far training has gone.
  virtual double Tolerance(const Tensor& /*trained*/) const { return 1e-9; }

  virtual bool CanShard() const { return true; }
  void set_sharded(bool sharded) { options_.shard_optimizer = sharded; }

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

inline absl::Status Train(Workload& workload, TrainingOptions options, bool evaluates = false) {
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

inline double Distance(const Tensor& a, const Tensor& b) {
  return (a.to(torch::kDouble) - b.to(torch::kDouble)).norm().item<double>();
}

using MakeWorkload = std::unique_ptr<Workload> (*)(uint64_t seed);

// Stops halfway, and goes on in a new workload.
inline std::unique_ptr<Workload> TrainInHalves(MakeWorkload make, bool shard_first,
                                               bool shard_second) {
  const TempDirectory own;
  const std::string run_dir = job->communicator().BroadcastString(own.path()).value();
  const auto first = make(0);
  first->set_sharded(shard_first);
  EXPECT_OK(Train(*first, {.run_dir = run_dir, .last_step = kSteps / 2}));
  auto second = make(99);
  second->set_sharded(shard_second);
  EXPECT_OK(Train(*second, {.run_dir = run_dir, .last_step = kSteps}));
  EXPECT_OK(job->communicator().Barrier().Wait());
  return second;
}

// Only the straight run evaluates, which must make no difference either.
inline void ExpectEquivalenceAndExactResume(MakeWorkload make) {
  const auto alone = make(0);
  for (const Tensor& x : Inputs().split(kBatch)) alone->StepAlone(x);
  const std::vector<Tensor> initial = make(0)->Trained();

  for (const bool shard : {false, true}) {
    if (shard && !alone->CanShard()) continue;
    SCOPED_TRACE(shard ? "sharded" : "whole");
    const auto straight = make(job->rank());  // Only the chief's weights count.
    straight->set_sharded(shard);
    ASSERT_OK(Train(*straight, {.last_step = kSteps}, /*evaluates=*/true));
    const auto resumed = TrainInHalves(make, shard, shard);
    const auto switched = TrainInHalves(make, !shard && alone->CanShard(), shard);

    for (size_t i = 0; i < initial.size(); ++i) {
      const Tensor expected = alone->Trained()[i];
      const Tensor actual = straight->Trained()[i];
      const double allowed = alone->Tolerance(expected) * Distance(expected, initial[i]);
      EXPECT_LT(Distance(actual, expected), allowed) << "tensor " << i;
      EXPECT_LT(Distance(switched->Trained()[i], expected), allowed) << "tensor " << i;
      EXPECT_TRUE(resumed->Trained()[i].equal(actual)) << "tensor " << i;
    }
  }
}

}  // namespace workloads
}  // namespace convoy::test
