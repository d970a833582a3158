#include "convoy/torch/dataset_pipeline.h"

#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/transforms/stack.h>

#include "convoy/input/sampler.h"
#include "convoy/monitored/coordinated_session.h"
#include "gtest/gtest.h"
#include "tests/support/ranks.h"

namespace convoy::test {
namespace {

class Squares final : public torch::data::datasets::Dataset<Squares> {
 public:
  torch::data::Example<> get(size_t index) override {
    const auto number = static_cast<int64_t>(index);
    return {torch::full({3}, number), torch::full({}, number * number)};
  }
  torch::optional<size_t> size() const override { return 11; }
};

TEST(DatasetPipelineTest, StacksEachRanksShareEvenIfItIsEmpty) {
  ExpectOnRanks(3, [](Job& job) {
    Scaffold scaffold(job);
    Sampler sampler = Sampler::Create(scaffold, {.size = 11, .global_batch = 2}).value();
    const auto input =
        AddDatasetPipeline(scaffold, Squares().map(torch::data::transforms::Stack<>()),
                           {.global_batch = 2, .epochs = 2})
            .value();
    const auto compare = [&](Step& step, const torch::data::Example<>& batch) {
      const std::span<const int64_t> indices = sampler.Batch(step);
      EXPECT_EQ(batch.data.sizes().vec(), (Shape{std::ssize(indices), 3}));
      EXPECT_EQ(batch.target.numel(), std::ssize(indices));
      if (indices.empty()) return;
      EXPECT_EQ(batch.target.item<int64_t>(), indices[0] * indices[0]);
    };
    const auto train = scaffold.AddTrainOp("train", compare, input.batch());
    const auto session = CoordinatedSession::Create(scaffold).value();
    while (!session->ShouldStop()) session->Run(train).IgnoreError();
    ThrowIfFailed(session->Close());
    EXPECT_EQ(session->global_step(), 10);
  });
}

}  // namespace
}  // namespace convoy::test
