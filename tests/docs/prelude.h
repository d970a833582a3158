// What the C++ blocks of the docs take as given: see join_blocks.py. It is never linked. Nothing
// here may stand in for a name of convoy's.
#pragma once

#include <mpi.h>
#include <torch/script.h>
#include <torch/torch.h>

#include <random>

#include "convoy/testing/hook_tester.h"
#include "convoy/torch.h"
#include "gtest/gtest.h"

namespace docs {

extern convoy::Job job;
extern convoy::Scaffold scaffold;
extern convoy::Step step;
extern convoy::Sampler sampler;
extern convoy::TrainingOptions options;
extern convoy::Op<double> train;
extern std::filesystem::path run_dir;
extern torch::nn::Sequential model;
extern torch::optim::AdamW adamw;

namespace blocks_page {
extern torch::Tensor tokens;
}  // namespace blocks_page

namespace checkpoints_page {
double TrainOneStep(int64_t step);
}  // namespace checkpoints_page

namespace collectives_page {
extern std::vector<float> input, input_gradient, output, output_gradient;
extern std::vector<convoy::TensorSpec> specs;
std::vector<float> CountLocally();
void DoSomethingElse();
double Forward(std::span<const int64_t> indices);
convoy::TensorView Backward(size_t layer);
void ApplyGradients();
std::vector<float> TimesOwnColumns(const std::vector<float>& x, int part, int parts);
std::vector<float> TimesOwnRows(const std::vector<float>& x, int part, int parts);
std::vector<float> RunOwnLayers(const std::vector<float>& x);
}  // namespace collectives_page

namespace gpu_page {
extern torch::Tensor batch;
extern float* pointer;
extern int64_t count;
extern CUstream_st* stream;
}  // namespace gpu_page

namespace guards_page {
extern double rate;
extern int64_t kLastStep;
extern convoy::Schedule schedule;
extern convoy::Evaluation test;
extern std::shared_ptr<convoy::Hook> watch;
}  // namespace guards_page

namespace hooks_page {
extern double slope, rate;
extern int64_t kLastStep;
extern convoy::Schedule schedule;
extern convoy::Evaluation test;
struct StopAfterGoodSteps : convoy::Hook {};
}  // namespace hooks_page

namespace input_page {
extern CUstream_st* stream;
struct MyDataset : torch::data::Dataset<MyDataset> {
  ExampleType get(size_t index) override;
  c10::optional<size_t> size() const override;
};
}  // namespace input_page

namespace launching_page {
extern int world_rank;
void Run(convoy::Job& job);
void TrainOneStep(int64_t step);
}  // namespace launching_page

namespace libtorch_page {
struct Net : torch::nn::Module {
  torch::nn::Sequential backbone;
};
extern std::shared_ptr<Net> net;
extern torch::Tensor x, y;
torch::Tensor TokenLosses(const torch::Tensor& rows);
}  // namespace libtorch_page

namespace metrics_page {
struct Fit {
  double loss, gradient;
};
extern Fit fit;
extern double slope;
extern int64_t kPoints, kLastStep;
Fit FitOn(std::span<const int64_t> indices, double slope);
}  // namespace metrics_page

namespace migrating_page {
extern torch::Tensor x, y;
}  // namespace migrating_page

namespace parts_page {
extern torch::Tensor x, y;
}  // namespace parts_page

namespace python_page {
extern torch::Tensor tokens;
}  // namespace python_page

namespace sessions_page {
struct Batch {};
struct Reader {
  std::optional<Batch> Next();
  void Seek(int64_t position);
};
struct Episode {
  double reward;
};
struct Replay {
  void Add(Episode episode);
  size_t size() const;
};
using Net = torch::nn::Sequential;
extern std::shared_ptr<convoy::Queue<Batch>> queue;
extern Reader reader;
extern Replay replay;
extern Net net;
double Learn(convoy::Step& step, const Batch& batch, double scale);
double LearnFrom(convoy::Step& step, Replay& replay);
Episode Play(Net& net, std::mt19937_64& random);
}  // namespace sessions_page

}  // namespace docs
