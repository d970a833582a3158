#include "convoy/torch/dataset_pipeline.h"

#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/datasets/shared.h>
#include <torch/data/datasets/tensor.h>
#include <torch/data/transforms/stack.h>
#include <torch/data/transforms/tensor.h>
#include <torch/utils.h>

#include <atomic>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/sampler.h"
#include "convoy/monitored/coordinated_session.h"
#include "gmock/gmock.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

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

class Noisy final : public torch::data::datasets::Dataset<Noisy> {
 public:
  explicit Noisy(double last = 0) : last_(last) {}

  torch::data::Example<> get(size_t index) override {
    return {torch::rand({1}), torch::full({}, index == 99 ? last_ : 0.0)};
  }
  torch::optional<size_t> size() const override { return 100; }

 private:
  double last_;
};

auto Augmented(auto dataset) {
  const auto jitter = [](const torch::Tensor& data) { return data + torch::randn_like(data); };
  return dataset.map(torch::data::transforms::TensorLambda<>(jitter))
      .map(torch::data::transforms::Stack<>());
}

class RandomDataTest : public ::testing::Test {
 protected:
  struct Seen {
    std::vector<float> data;  // Of all ranks, step by step.
    std::string log;
  };

  // `add` adds a pipeline of Example<> batches. A run without a name is not saved.
  Seen Train(int ranks, int threads, int64_t last_step, const std::string& run,
             const auto& add) const {
    std::vector<std::map<int64_t, torch::Tensor>> steps(ranks);
    const std::vector<RankResult> results = RunRanks(ranks, [&](Job& job) {
      Scaffold scaffold(job);
      const auto input = add(scaffold, PipelineOptions{.global_batch = 6, .threads = threads});
      const auto note = [&](Step& step, const torch::data::Example<>& batch) {
        steps[job.rank()][step.number()] = batch.data;
      };
      TrainingOptions options{.last_step = last_step};
      if (!run.empty()) options.run_dir = folder_ / run;
      return convoy::Train(scaffold, scaffold.AddTrainOp("train", note, input.value().batch()),
                           options);
    });
    EXPECT_TRUE(results[0].status.ok()) << results[0].status;
    Seen seen{.log = absl::StrJoin(results[0].log, "\n")};
    for (const auto& [step, unused] : steps[0]) {
      for (auto& of_rank : steps) {
        const torch::Tensor share = of_rank[step];
        seen.data.insert(seen.data.end(), share.data_ptr<float>(),
                         share.data_ptr<float>() + share.numel());
      }
    }
    return seen;
  }

  // Returns the data of 20 steps, which are more than an epoch.
  std::vector<float> ExpectExactResume(const std::string& run, int ranks_after,
                                       const auto& add) const {
    torch::manual_seed(1);
    const torch::Tensor of_training = torch::rand({4});
    torch::manual_seed(1);
    const std::vector<float> unbroken = Train(1, 1, 20, "", add).data;
    std::vector<float> resumed = Train(1, 4, 7, run, add).data;
    const Seen rest = Train(ranks_after, 3, 20, run, add);
    resumed.insert(resumed.end(), rest.data.begin(), rest.data.end());
    EXPECT_EQ(resumed, unbroken);
    EXPECT_EQ(std::set(unbroken.begin(), unbroken.end()).size(), 120U);
    EXPECT_THAT(rest.log, ::testing::Not(::testing::HasSubstr("has changed")));
    EXPECT_TRUE(torch::rand({4}).equal(of_training));
    return unbroken;
  }

  static auto From(const auto& dataset) {
    return [dataset](Scaffold& scaffold, const PipelineOptions& options) {
      return AddDatasetPipeline(scaffold, dataset, options);
    };
  }

  TempDirectory folder_;
};

TEST_F(RandomDataTest, ADataSetAndItsTransformsResumeExactlyOnOtherThreadsAndRanks) {
  const auto shared = torch::data::datasets::make_shared_dataset<Noisy>();
  EXPECT_EQ(ExpectExactResume("copied", 4, From(Augmented(Noisy()))),
            ExpectExactResume("shared", 2, From(Augmented(shared))));
}

TEST_F(RandomDataTest, ADataSetThatMakesWholeBatchesResumesExactly) {
  struct Whole final : torch::data::datasets::BatchDataset<Whole, torch::data::Example<>> {
    torch::data::Example<> get_batch(c10::ArrayRef<size_t> indices) override {
      return {torch::rand({std::ssize(indices)}), torch::zeros({std::ssize(indices)})};
    }
    torch::optional<size_t> size() const override { return 100; }
  };
  ExpectExactResume("run", 1, From(Whole()));
}

TEST_F(RandomDataTest, APlainMapResumesExactlyOnOtherThreads) {
  ExpectExactResume("run", 1, [](Scaffold& scaffold, const PipelineOptions& options) {
    return AddPipeline(scaffold, Indices{100}, options, [](auto samples) {
      return torch::data::Example<>(torch::rand({std::ssize(samples)}), {});
    });
  });
}

TEST_F(RandomDataTest, AChangedExampleIsNoticedAndOneThatNeverRepeatsIsNoChange) {
  Train(2, 1, 3, "run", From(Augmented(Noisy())));
  EXPECT_THAT(Train(2, 1, 4, "run", From(Augmented(Noisy(1)))).log,
              ::testing::HasSubstr("The data of 'input' has changed since step 3"));

  std::atomic<int> calls = 0;
  const auto count = [&](const torch::Tensor& data) { return data + ++calls; };
  const auto counting = Augmented(Noisy().map(torch::data::transforms::TensorLambda<>(count)));
  EXPECT_THAT(Train(1, 1, 3, "counting", From(counting)).log,
              ::testing::HasSubstr("cannot be exact"));
  EXPECT_THAT(Train(1, 1, 4, "counting", From(counting)).log,
              ::testing::Not(::testing::HasSubstr("has changed")));
}

TEST(DatasetPipelineTest, ADataSetThatSeedsTheTrainingThreadsGeneratorIsRefused) {
  struct Seeding final : torch::data::datasets::Dataset<Seeding> {
    torch::data::Example<> get(size_t index) override {
      torch::manual_seed(index);
      return {torch::rand({1}), torch::rand({1})};
    }
    torch::optional<size_t> size() const override { return 100; }
  };
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  EXPECT_THAT(AddDatasetPipeline(scaffold, Seeding(), {.global_batch = 4}).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "calls torch::manual_seed"));
}

TEST(DatasetPipelineTest, TakesExamplesWithoutTargets) {
  ExpectOnRanks(1, [](Job& job) {
    Scaffold scaffold(job);
    const auto stacked = torch::data::datasets::TensorDataset(torch::arange(4))
                             .map(torch::data::transforms::Stack<torch::data::TensorExample>());
    const auto input =
        AddDatasetPipeline(scaffold, stacked, {.global_batch = 4, .shuffle = false}).value();
    const auto check = [](const torch::data::TensorExample& batch) {
      EXPECT_TRUE(batch.data.equal(torch::arange(4)));
    };
    const auto train = scaffold.AddTrainOp("train", check, input.batch());
    ThrowIfFailed(convoy::Train(scaffold, train, {.last_step = 1}));
  });
}

}  // namespace
}  // namespace convoy::test
