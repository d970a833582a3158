// A training loop that is written once, and runs both in plain libtorch and under convoy.
// loops_test.cc runs each in one plain process, on two ranks, and through a kill and a resume.
#pragma once

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/torch/data_parallel.h"

namespace convoy::test::loops {

namespace nn = torch::nn;
namespace optim = torch::optim;
using torch::Tensor;

// The calls in which a plain loop and its port differ. Learners are known by their index.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual bool is_plain() const = 0;
  virtual int64_t step() const = 0;  // From 1.

  // This process's rows of the next global batch.
  virtual Tensor NextBatch() = 0;
  virtual void SetSamples(int64_t count) = 0;
  virtual void Accumulate(size_t learner, const Tensor& loss) = 0;
  // The plain loop's step() and zero_grad().
  virtual void Update(size_t learner) = 0;
  // Any other zero_grad() of the plain loop, which the port leaves out.
  virtual void ZeroGrad(size_t learner) = 0;
};

struct Learner {
  std::shared_ptr<nn::Module> model;
  std::shared_ptr<optim::Optimizer> optimizer;
  DataParallelOptions options;
};

inline nn::Sequential Network(int64_t outputs = 2) {
  nn::Sequential model{nn::Linear(4, 5), nn::Tanh(), nn::Linear(5, outputs)};
  model->to(torch::kDouble);
  return model;
}

inline std::shared_ptr<optim::SGD> Sgd(const std::vector<Tensor>& tensors) {
  return std::make_shared<optim::SGD>(tensors, optim::SGDOptions(0.1).momentum(0.9));
}

struct Loop {
  virtual ~Loop() = default;

  virtual Tensor Loss(const Tensor& x) {
    return (net->forward(x) - x.slice(1, 0, 2)).square().mean();
  }

  virtual void Step(Driver& driver) {
    Loss(driver.NextBatch()).backward();
    driver.Update(0);
  }

  // Under convoy, a hook calls it.
  virtual void AfterStep(int64_t /*step*/) {}
  // Adds the state that convoy cannot see.
  virtual void Register(Scaffold& /*scaffold*/) {}

  nn::Sequential net = Network();
  std::vector<Learner> learners = {{net.ptr(), Sgd(net->parameters())}};
  // False if the result depends on how the batch is split, or on a rank's random numbers.
  bool matches_plain = true;
  bool can_shard = true;
  bool has_equal_replicas = true;
};

using MakeLoop = std::function<std::unique_ptr<Loop>()>;
using Loops = std::map<std::string, MakeLoop>;

template <typename Kind, typename... Arguments>
MakeLoop Maker(Arguments... arguments) {
  return [=] { return std::make_unique<Kind>(arguments...); };
}

// By name.
Loops LoopsThatAccumulate();
Loops LoopsWithSeveralLearners();
Loops LoopsWithState();

}  // namespace convoy::test::loops
