#include "convoy/input/sampler.h"

#include <cmath>
#include <set>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/permutation.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Lt;
using ::testing::Not;
using Batches = std::vector<std::vector<int64_t>>;

// The global batches of the steps up to `last_step`, put together from the ranks' shares.
Batches Draw(int ranks, const SamplerOptions& options, int64_t last_step,
             const std::filesystem::path& run_dir = {}) {
  Batches batches;
  ExpectOnRanks(ranks, [&](Job& job) {
    Scaffold scaffold(job);
    Sampler sampler = Sampler::Create(scaffold, options).value();
    const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
      const std::span<const int64_t> share = sampler.Batch(step);
      EXPECT_EQ(step.samples(), static_cast<double>(share.size()));
      EXPECT_LE(std::ssize(share), (options.global_batch + ranks - 1) / ranks);
      std::vector<int64_t> batch(options.global_batch);
      ThrowIfFailed(step.communicator().AllGather(share, batch).Wait());
      if (job.is_chief()) batches.push_back(batch);
    });
    auto session =
        MonitoredTrainingSession(scaffold, {.run_dir = run_dir, .last_step = last_step}).value();
    while (!session.ShouldStop()) session.Run(train).IgnoreError();
    EXPECT_OK(session.Close());
  });
  return batches;
}

TEST(PermutationTest, HitsEveryIndexOnce) {
  for (const uint64_t size : {1, 2, 3, 63, 64, 65, 1000, 4097}) {
    const Permutation order(size, /*seed=*/size, /*epoch=*/0);
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < size; ++i) seen.insert(order[i]);
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(PermutationTest, PutsEachElementFirstAboutEquallyOften) {
  std::vector<int> counts(10);
  for (uint64_t epoch = 0; epoch < 10'000; ++epoch) ++counts[Permutation(10, 1, epoch)[0]];
  EXPECT_THAT(counts, Each(AllOf(Gt(880), Lt(1120))));  // Four standard deviations.
}

TEST(PermutationTest, IsTheOrderThatCheckpointsReferTo) {
  const Permutation order(60'000, /*seed=*/1, /*epoch=*/2);
  EXPECT_THAT((std::array{order[0], order[1], order[59'999]}), ElementsAre(12990, 39834, 24931));
}

TEST(SamplerTest, EachEpochIsANewOrderWithoutRepeats) {
  const Batches batches = Draw(2, {.size = 23, .global_batch = 5, .seed = 3}, 8);
  for (const int first : {0, 4}) {
    std::set<int64_t> seen;
    for (int i = first; i < first + 4; ++i) seen.insert(batches[i].begin(), batches[i].end());
    EXPECT_EQ(seen.size(), 20U);
  }
  EXPECT_NE(batches[0], batches[4]);
  EXPECT_NE(batches, Draw(2, {.size = 23, .global_batch = 5, .seed = 4}, 8));
}

TEST(SamplerTest, WithoutShufflingItCounts) {
  EXPECT_EQ(Draw(1, {.size = 5, .global_batch = 2, .shuffle = false}, 3),
            (Batches{{0, 1}, {2, 3}, {0, 1}}));
}

TEST(SamplerTest, AResumeInMidEpochOnOtherRanksSeesTheSameSamples) {
  const TempDirectory run_dir;
  const SamplerOptions options{.size = 23, .global_batch = 4, .seed = 3};
  Batches resumed;
  // Five ranks leave one without a sample.
  for (const auto& [ranks, last_step] : {std::pair(2, 3), std::pair(5, 7), std::pair(3, 12)}) {
    const Batches part = Draw(ranks, options, last_step, run_dir.path());
    resumed.insert(resumed.end(), part.begin(), part.end());
  }
  EXPECT_EQ(resumed, Draw(1, options, 12));
}

TEST(SamplerTest, AResumeWithAnotherBatchGoesOnFromTheSameSample) {
  const TempDirectory run_dir;
  Draw(1, {.size = 9, .global_batch = 2, .shuffle = false}, 2, run_dir.path());
  EXPECT_EQ(Draw(1, {.size = 9, .global_batch = 3, .shuffle = false}, 4, run_dir.path()),
            (Batches{{4, 5, 6}, {0, 1, 2}}));
}

TEST(SamplerTest, AResumeWithAnotherBatchWarns) {
  const TempDirectory run_dir;
  const auto log_of_resume = [&](int64_t batch) {
    const auto resume = [&](Job& job) {
      Scaffold scaffold(job);
      Sampler::Create(scaffold, {.size = 9, .global_batch = batch}).value();
      return MonitoredTrainingSession(scaffold, {.run_dir = run_dir.path()}).value().Close();
    };
    return RunRanks(1, resume)[0].log;
  };
  Draw(1, {.size = 9, .global_batch = 2}, 2, run_dir.path());
  EXPECT_THAT(log_of_resume(2), Not(Contains(HasSubstr("global batch"))));
  EXPECT_THAT(log_of_resume(3), Contains(HasSubstr("a global batch of 2 and now has 3")));
}

TEST(SamplerTest, ABatchThatDoesNotFitIsRefused) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  for (const int64_t batch : {0, 11}) {
    EXPECT_THAT(Sampler::Create(scaffold, {.size = 10, .global_batch = batch}).status(),
                FailsWith(absl::StatusCode::kInvalidArgument, "a data set of 10 samples"));
  }
}

TEST(SamplerTest, EachCallInAnOpGivesTheNextBatchAndAnotherOpGetsTheSameOnes) {
  Job job = MakeSoloJob({});
  Scaffold scaffold(job);
  Sampler sampler =
      Sampler::Create(scaffold, {.size = 5, .global_batch = 1, .shuffle = false}).value();
  const auto two_batches = [&](Step& step) {
    const std::span<const int64_t> first = sampler.Batch(step);
    const std::span<const int64_t> second = sampler.Batch(step);
    return std::vector{first.front(), second.front()};
  };
  const auto inputs = scaffold.AddOp("inputs", two_batches);
  Batches taken;
  const auto learn = [&](Step& step, const std::vector<int64_t>& indices) {
    EXPECT_EQ(two_batches(step), indices);
    taken.push_back(indices);
  };
  ASSERT_OK(Train(scaffold, scaffold.AddTrainOp("train", learn, inputs), {.last_step = 3}));
  EXPECT_EQ(taken, (Batches{{0, 1}, {2, 3}, {4, 0}}));
}

TEST(SamplerTest, ARollbackSkipsAllBatchesOfTheBadStep) {
  const TempDirectory run;
  Job job = MakeSoloJob({});
  Scaffold scaffold(job);
  Sampler sampler =
      Sampler::Create(scaffold, {.size = 20, .global_batch = 1, .shuffle = false}).value();
  std::vector<int64_t> taken;
  const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
    for (int i = 0; i < 2; ++i) taken.push_back(sampler.Batch(step).front());
    return taken.back() == 3 ? NAN : 1.0;
  });
  ASSERT_OK(Train(scaffold, train,
                  {.run_dir = run.path(),
                   .last_step = 2,
                   .save_every = {.steps = 1},
                   .on_non_finite = OnNonFinite::kRollBack}));
  EXPECT_THAT(taken, ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(SamplerTest, ABatchLeavesAWeightThatTheProgramHasSet) {
  Job job = MakeSoloJob({});
  Scaffold scaffold(job);
  Sampler sampler = Sampler::Create(scaffold, {.size = 5, .global_batch = 2}).value();
  Step step(job, 1);
  step.set_samples(17);
  EXPECT_EQ(sampler.Batch(step).size(), 2U);
  EXPECT_EQ(step.samples(), 17);
  EXPECT_THAT([&] { step.set_samples(-1); },
              ::testing::ThrowsMessage<absl::BadStatusOrAccess>(HasSubstr("a count of 0 or more")));
}

}  // namespace
}  // namespace convoy::test
