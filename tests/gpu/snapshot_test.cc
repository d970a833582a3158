// How a save's copies are ordered with the program's streams. The stand-in ends the test if nothing
// orders a copy and a write of the same memory.
#include <array>
#include <atomic>
#include <numeric>

#include "convoy/optimizer/sharded_optimizer.h"
#include "convoy/session_manager/saver.h"
#include "convoy/session_manager/session.h"
#include "convoy/session_manager/session_manager.h"
#include "convoy/session_manager/warm_start.h"
#include "job/internal/job_services.h"
#include "session_manager/internal/scaffold_contents.h"
#include "state/internal/borrower.h"
#include "state/internal/library_streams.h"
#include "tests/gpu/stand_in_fixture.h"
#include "tests/session_manager/saver_fixture.h"

namespace convoy::test {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

class GpuSnapshotTest : public StandInFixture {
 protected:
  using Numbers = std::vector<float>;
  static constexpr size_t kCount = 20'000;  // The ranks share out tensors of this size.

  struct AdamLearner {
    AdamLearner(Job& job, const Stream& stream, bool lend_weights)
        : weights(stream, Numbers(kCount, 1)),
          gradient(stream, Numbers(kCount)),
          scaffold(job),
          adam(ShardedOptimizer::Create(scaffold, {{"w", weights.view(), gradient.view()}},
                                        {.rule = AdamRule{}, .lend_weights = lend_weights})
                   .value()),
          train(scaffold.AddTrainOp("train", [this](Step& step) {
            gradient.Write(Numbers(kCount, static_cast<float>(step.number())));
            adam.Update(step);
          })) {}

    void MakeSteps() {
      const auto session = Session::Create(scaffold);
      for (int i = 0; i < 2; ++i) EXPECT_OK(session->Run(train));
    }

    GpuVector<float> weights;
    GpuVector<float> gradient;
    Scaffold scaffold;
    ShardedOptimizer adam;
    Op<> train;
  };

  // Saves `values` as the libtorch adapter saves a parameter.
  static void AddWatched(Scaffold& scaffold, const GpuVector<float>& values,
                         std::weak_ptr<Loan>& loan) {
    const auto save = [&](StateWriter& writer) {
      dynamic_cast<Borrower&>(writer).WriteWatched("", values.view(), std::nullopt, {},
                                                   [&](std::weak_ptr<Loan> begun) {
                                                     loan = std::move(begun);
                                                     return nullptr;
                                                   });
    };
    AddLambdaState(scaffold, "watched",
                   LambdaState(save, [&](StateReader& reader) { reader.Read("", values.view()); }));
  }

  static void Fill(cudaStream_t stream, const GpuVector<float>& values, float value) {
    stand_in::Launch(stream, "a fill", {{values.data(), values.bytes(), true}},
                     [data = values.data(), value] { std::fill_n(data, kCount, value); });
  }

  SaverOptions options_{.run_dir = folder_ / "run"};
};

TEST_F(GpuSnapshotTest, ASaveCopiesNoWeightsOrMomentsOnTheComputeStream) {
  for (const int ranks : {1, 2}) {
    options_.run_dir = folder_ / std::to_string(ranks);
    const auto results = OnGpus(ranks, [&](Job& job, const Stream& stream) {
      AdamLearner learner(job, stream, /*lend_weights=*/true);
      Saver saver(learner.scaffold, options_);
      learner.MakeSteps();
      const size_t before = stand_in::BytesSentToHost(stream.get());
      ThrowIfFailed(saver.Save(2));
      EXPECT_EQ(stand_in::BytesSentToHost(stream.get()), before);
      learner.MakeSteps();
      const Numbers straight = learner.weights.Read();
      EXPECT_THAT(saver.Restore(), IsOkAndHolds(2));
      learner.MakeSteps();
      EXPECT_EQ(learner.weights.Read(), straight);
      return absl::OkStatus();
    });
    EXPECT_THAT(results, AllEndWith(IsOk()));
  }
}

TEST_F(GpuSnapshotTest, WeightsThatAreNotLentMayBeEditedBetweenUpdates) {
  const auto results = OnGpus(1, [&](Job& job, const Stream& stream) {
    AdamLearner learner(job, stream, /*lend_weights=*/false);
    Saver saver(learner.scaffold, options_);
    learner.MakeSteps();
    const Numbers saved = learner.weights.Read();
    const size_t before = stand_in::BytesSentToHost(stream.get());
    ThrowIfFailed(saver.Save(2));
    EXPECT_EQ(stand_in::BytesSentToHost(stream.get()) - before, learner.weights.bytes());
    Fill(stream.get(), learner.weights, 7);
    EXPECT_OK(saver.Restore());
    EXPECT_EQ(learner.weights.Read(), saved);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

TEST_F(GpuSnapshotTest, OnlyAStreamThatAsksWaitsForTheCopyAndTheHostDoesNot) {
  const auto results = OnGpus(1, [&](Job& job, const Stream& stream) {
    const Stream other;
    const GpuVector values(stream, Numbers(kCount, 1));
    Scaffold scaffold(job);
    scaffold.AddVariable("values", values.view(), {.lend = true});
    Saver saver(scaffold, options_);
    {
      const stand_in::Hold hold;
      ThrowIfFailed(saver.Save(1));
      ThrowIfFailed(job.AwaitLentTensors(other.place()));
      Fill(other.get(), values, 2);
      // The tensor's own stream has not asked, so a write there would race with the copy.
      const stand_in::ViolationCatcher catcher;
      stand_in::Launch(stream.get(), "a write", {{values.data(), 4, true}}, [] {});
      EXPECT_THAT(stand_in::ViolationCatcher::Caught(), HasSubstr("a write after a copy"));
    }
    Check(cudaStreamSynchronize(other.get()));
    EXPECT_OK(saver.Restore());
    EXPECT_THAT(values.Read(), Each(1));
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

TEST_F(GpuSnapshotTest, AWatchedTensorThatIsWrittenAfterItsWaitIsSavedWhole) {
  const auto results = OnGpus(2, [&](Job& job, const Stream& stream) {
    const GpuVector values(stream, Numbers(kCount, 1));
    std::weak_ptr<Loan> loan;
    Scaffold scaffold(job);
    AddWatched(scaffold, values, loan);
    Saver saver(scaffold, options_);
    ThrowIfFailed(saver.Save(1));
    // Only the partial sums that would reveal a torn copy leave on this stream.
    EXPECT_EQ(stand_in::BytesSentToHost(stream.get()), job.is_chief() ? 256 * sizeof(double) : 0);
    EXPECT_OK(loan.lock()->Await(stream.place()));
    Fill(stream.get(), values, 2);
    EXPECT_THAT(saver.Restore(), IsOkAndHolds(1));
    EXPECT_THAT(values.Read(), Each(1));
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

TEST_F(GpuSnapshotTest, ACopyThatAnUnseenKernelTearsIsTakenAgainWithoutLending) {
  for (const int ranks : {1, 2}) {
    options_.run_dir = folder_ / std::to_string(ranks);
    const auto results = OnGpus(ranks, [&](Job& job, const Stream& stream) {
      const Stream slow;
      const GpuVector values(stream, Numbers(kCount, 1));
      const GpuVector late(slow, Numbers(1));
      std::weak_ptr<Loan> loan;
      Scaffold scaffold(job);
      AddWatched(scaffold, values, loan);
      scaffold.AddVariable("late", late.view(), {.lend = true});
      Saver saver(scaffold, options_);

      // The copies wait for the slow stream, and that waits for the kernel.
      std::atomic<bool> is_written = false;
      stand_in::Launch(slow.get(), "a wait", {}, [] {}, [&] { return is_written.load(); });
      ThrowIfFailed(saver.Save(1));
      stand_in::Launch(stream.get(), "an unseen kernel", {}, [&] {
        values.data()[kCount / 2] = 5;
        is_written = true;
      });
      ThrowIfFailed(saver.Save(2));
      EXPECT_TRUE(saver.SaveRequested());
      Fill(stream.get(), values, 9);
      EXPECT_THAT(saver.Restore(), IsOkAndHolds(2));
      EXPECT_EQ(values.Read()[kCount / 2], 5);
      return absl::OkStatus();
    });
    EXPECT_THAT(results, AllEndWith(IsOk()));
    EXPECT_THAT(results.front().log, ::testing::Contains(HasSubstr("through a raw pointer")));
    EXPECT_FALSE(std::filesystem::exists(options_.run_dir / "checkpoints/step-1"));
  }
}

TEST_F(GpuSnapshotTest, ARecoveryWaitsForTheCopiesOfASaveThatWasDropped) {
  const auto results = OnGpus(1, [&](Job& job, const Stream& stream) {
    const GpuVector values(stream, Numbers(kCount, 1));
    Scaffold scaffold(job);
    scaffold.AddVariable("values", values.view(), {.lend = true});
    Saver saver(scaffold, options_);
    ThrowIfFailed(saver.Save(1));
    ThrowIfFailed(saver.Wait());
    stand_in::Launch(stream.get(), "a slow kernel", {}, [] {}, stand_in::HasAborted);
    ThrowIfFailed(job.communicator().AllReduce(values.view()).Wait());
    ThrowIfFailed(saver.Save(2));
    job.services().AgreeOnFailure(absl::UnavailableError("a hiccup")).IgnoreError();
    EXPECT_FALSE(saver.Wait().ok());
    EXPECT_TRUE(job.services().Recover(absl::Minutes(1)));
    EXPECT_THAT(saver.Restore(), IsOkAndHolds(1));
    EXPECT_THAT(values.Read(), Each(1));
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

std::vector<GpuStream>& StreamsOfThisThread() {
  static thread_local std::vector<GpuStream> streams;
  return streams;
}

// The view names the library's current stream, as ViewOf's does, while the ops run on another.
TEST_F(GpuSnapshotTest, CopiesAreOrderedWithAllStreamsOfATensorLibrary) {
  SetLibraryStreams([](int /*device*/) { return StreamsOfThisThread(); });
  for (const bool lend : {false, true}) {
    options_.run_dir = folder_ / (lend ? "lent" : "copied");
    const auto results = OnGpus(1, [&](Job& job, const Stream& current) {
      const Stream side;
      const GpuVector values(current, Numbers(kCount, 0));
      Check(cudaStreamSynchronize(current.get()));
      StreamsOfThisThread() = {current.get(), side.get()};
      Scaffold scaffold(job);
      scaffold.AddVariable("values", values.view(), {.lend = lend});
      Saver saver(scaffold, options_);
      {
        const stand_in::Hold hold;
        Fill(side.get(), values, 1);
        ThrowIfFailed(saver.Save(1));
        ThrowIfFailed(job.AwaitLentTensors(side.place()));
        Fill(side.get(), values, 2);
      }
      EXPECT_OK(saver.Restore());
      EXPECT_THAT(values.Read(), Each(1));
      StreamsOfThisThread().clear();
      return absl::OkStatus();
    });
    EXPECT_THAT(results, AllEndWith(IsOk()));
  }
  SetLibraryStreams(nullptr);
}

TEST_F(GpuSnapshotTest, SlicesGetTheirPartOfAnUnshardedRunByAWarmStartAndByARestore) {
  const auto run_dir = folder_ / "run";
  Numbers whole(kCount);
  std::iota(whole.begin(), whole.end(), 1);
  {
    Job job = MakeSoloJob();
    Scaffold scaffold(job);
    scaffold.AddVariable("w", whole);
    Saver saver(scaffold, {.run_dir = run_dir});
    ASSERT_OK(saver.Save(1));
    ASSERT_OK(saver.Wait());
  }
  const auto results = OnGpus(3, [&](Job& job, const Stream& stream) {
    const std::array<int64_t, 4> bounds = {0, 7, kCount, kCount};  // The last slice is empty.
    const Numbers expected(whole.begin() + bounds[job.rank()],
                           whole.begin() + bounds[job.rank() + 1]);
    const Numbers zeros(expected.size());
    const GpuVector<float> slice(stream, zeros);
    const Shard shard{{kCount}, bounds[job.rank()]};
    Scaffold scaffold(job);
    AddLambdaState(
        scaffold, "w",
        LambdaState([&](StateWriter& writer) { writer.WriteShard("", slice.view(), shard); },
                    [&](StateReader& reader) { reader.ReadShard("", slice.view(), shard); }));
    scaffold.contents().saved.sliced = {"w"};
    scaffold.startup().init_fn = WarmStartFrom(run_dir);
    EXPECT_OK(SessionManager(scaffold).CreateSession());
    EXPECT_EQ(slice.Read(), expected);

    slice.Write(zeros);
    EXPECT_THAT(Saver(scaffold, {.run_dir = run_dir}).Restore(), IsOkAndHolds(1));
    EXPECT_EQ(slice.Read(), expected);
    return absl::OkStatus();
  });
  EXPECT_THAT(results, AllEndWith(IsOk()));
}

}  // namespace
}  // namespace convoy::test
