#include "convoy/hooks/guards.h"

#include <array>
#include <cmath>
#include <set>
#include <thread>

#include "absl/strings/str_join.h"
#include "convoy/input/sampler.h"
#include "convoy/testing/hook_tester.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

// Three ranks train on one sample each. A step's loss is 1, except on rank 1 in the bad batches.
class BadBatchTest : public ::testing::Test {
 protected:
  void SetUpProgram(Program& program) {
    auto sampler = Sampler::Create(program.scaffold, {300, 3, 0, /*shuffle=*/false}).value();
    program.options.save_every = {.steps = 4};
    program.options.on_non_finite = action_;
    program.options.guard = guard_;
    program.options.recovery.max_recoveries = 0;
    program.loss = [this, sampler](Step& step) mutable {
      const int64_t batch = sampler.Batch(step).front() / 3;
      last_steps_.at(step.job().rank()) = step.number();
      step.Log("batch", batch);
      if (!bad_batches_.contains(batch)) return 1.0;
      if (spoils_gradients_) {
        const bool is_own = step.job().rank() == 2;
        step.MarkGradientsNotFinite(is_own ? "dense" : "averaged", is_own);
      }
      return step.job().rank() == 1 ? bad_loss_ : 1.0;
    };
  }

  std::vector<double> BatchesUsed() const {
    std::vector<double> batches;
    for (const auto& [step, batch] : tester_.Scalars("batch")) batches.push_back(batch);
    return batches;
  }

  OnNonFinite action_ = OnNonFinite::kRollBack;
  GuardOptions guard_;
  std::set<int64_t> bad_batches_ = {5};
  double bad_loss_ = NAN;
  bool spoils_gradients_ = false;
  std::array<int64_t, 3> last_steps_{};
  HookTester tester_{3, [this](Program& program) { SetUpProgram(program); }};
};

TEST_F(BadBatchTest, AllRanksStopInTheStepInWhichOneHasANan) {
  action_ = OnNonFinite::kStop;
  const RunResult result = tester_.RunTo(20);
  EXPECT_OK(result.status);
  EXPECT_THAT(last_steps_, Each(6));
  EXPECT_THAT(result.log, Contains(HasSubstr("step 6: the loss is NaN on rank 1.")));
  EXPECT_FALSE(fs::exists(tester_.run_dir() / "checkpoints/step-6"));
}

TEST_F(BadBatchTest, TheRankAndTensorOfABadGradientAreNamed) {
  action_ = OnNonFinite::kFail;
  bad_loss_ = 1;
  spoils_gradients_ = true;
  EXPECT_THAT(tester_.RunTo(20).status,
              FailsWith(kInternal, "the first bad gradient is that of 'dense' on rank 2."));
}

TEST_F(BadBatchTest, SkippingGoesOnUntilTooManyStepsInARowAreBad) {
  action_ = OnNonFinite::kSkip;
  spoils_gradients_ = true;
  guard_.limit = 2;
  bad_batches_ = {1, 2, 4, 5, 6};
  const RunResult result = tester_.RunTo(20);
  EXPECT_THAT(result.log, Contains(HasSubstr("Its update is skipped.")).Times(4));
  EXPECT_THAT(result.status, FailsWith(kInternal, "limit of 2 skips in a row"));
  EXPECT_THAT(last_steps_, Each(7));
}

TEST_F(BadBatchTest, AnUpdateThatWasMadeCannotBeSkippedAndIsNotSaved) {
  action_ = OnNonFinite::kSkip;
  bad_batches_ = {3};
  EXPECT_THAT(tester_.RunTo(20).status, FailsWith(kInternal, "cannot be skipped"));
  EXPECT_FALSE(fs::exists(tester_.run_dir() / "checkpoints/step-4"));
}

TEST_F(BadBatchTest, ARollbackSkipsJustTheBadBatches) {
  bad_batches_ = {5, 6, 9};
  const RunResult result = tester_.RunTo(9);
  EXPECT_OK(result.status);
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 4, 7, 8, 10, 11));
  EXPECT_THAT(tester_.Scalars("loss"), Each(Pair(::testing::_, 1)));
  EXPECT_EQ(ReadFile(tester_.run_dir() / "rollbacks.txt"),
            "6 the loss is NaN on rank 1\n6 the loss is NaN on rank 1\n"
            "8 the loss is NaN on rank 1\n");
}

TEST_F(BadBatchTest, TheCountOfRollbacksOutlastsRestarts) {
  guard_.limit = 2;
  bad_batches_ = {1, 5, 9};
  ASSERT_OK(tester_.CrashAfter(7).status);
  EXPECT_THAT(tester_.RunTo(20).status, FailsWith(kInternal, "limit of 2 rollbacks, listed in"));
  EXPECT_THAT(tester_.RunTo(20).status, FailsWith(kInternal, "limit of 2 rollbacks, listed in"));
}

TEST_F(BadBatchTest, ADamagedListOfRollbacksIsNamed) {
  WriteFile(tester_.run_dir() / "rollbacks.txt", "3 fine\nwhat\n");
  EXPECT_THAT(tester_.RunTo(1).status, FailsWith(kDataLoss, "Entry 2 of"));
}

TEST_F(BadBatchTest, ASpikeIsRolledBackWithTheHistoryFromBeforeARestart) {
  guard_ = {.spike_deviations = 10, .spike_window = 4};
  bad_loss_ = 31;
  ASSERT_OK(tester_.RunTo(4).status);
  const RunResult result = tester_.RunTo(7);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, Contains(HasSubstr("step 6: 'loss' has spiked from about 1 to 11, most "
                                             "of all on rank 1 (31)")));
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 4, 6, 7));
}

TEST_F(BadBatchTest, ASmallRiseIsNoSpike) {
  guard_ = {.spike_deviations = 10, .spike_window = 4};
  bad_loss_ = 1.2;
  EXPECT_THAT(tester_.RunTo(7).log, IsEmpty());
}

TEST(ReplicaCheckTest, NamesTheStepTheTensorAndTheOddRankBeforeASave) {
  for (const int odd_rank : {0, 2}) {
    std::array<std::array<double, 2>, 4> weights{};
    HookTester tester(4, [&](Program& program) {
      auto& own = weights.at(program.scaffold.job().rank());
      program.scaffold.AddVariable("same", own[0]);
      program.scaffold.AddVariable("bias", own[1]);
      program.options.save_every = {.steps = 4};
      program.options.hooks = {ReplicaCheckHook({.steps = 4})};
      program.loss = [&](Step& step) {
        const bool is_off = step.job().rank() == odd_rank && step.number() == 6;
        return own[1] += is_off ? 1 + 1e-12 : 1;
      };
    });
    EXPECT_THAT(tester.RunTo(20).status,
                FailsWith(kInternal, absl::StrCat("by step 8: 'bias' on rank ", odd_rank,
                                                  " differs from that on rank ",
                                                  odd_rank == 0 ? 1 : 0, " and 2 more.")));
    EXPECT_FALSE(fs::exists(tester.run_dir() / "checkpoints/step-8"));
  }
}

void Work(int milliseconds) {
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

std::string WarningsOfStragglers(const std::function<void(Step&)>& work) {
  HookTester tester(3, [&](Program& program) {
    program.options.save_every = {};
    program.options.hooks = {StragglerHook({.steps = 5}, /*tolerated=*/0.4)};
    program.loss = [&](Step& step) {
      work(step);
      return 0.0;
    };
  });
  const RunResult result = tester.RunTo(20);
  EXPECT_OK(result.status);
  return absl::StrJoin(result.log, "\n");
}

TEST(StragglerTest, NamesARankThatIsSlowOnCompute) {
  EXPECT_THAT(WarningsOfStragglers([](Step& step) { Work(step.job().rank() == 2 ? 30 : 0); }),
              ContainsRegex("Rank 2 on .* is slow on compute: in steps"));
}

TEST(StragglerTest, NamesARankThatIsSlowOnInput) {
  const auto read = [](Step& step) {
    const auto reading = step.ReadingInput();
    Work(step.job().rank() == 1 ? 30 : 0);
  };
  EXPECT_THAT(WarningsOfStragglers(read), ContainsRegex("Rank 1 on .* is slow on input"));
}

TEST(StragglerTest, NamesNobodyInAnEvenRunOrForOneHiccup) {
  const auto even = [](Step& step) {
    Work(step.number() == 8 && step.job().is_chief() ? 200 : 20);
  };
  EXPECT_EQ(WarningsOfStragglers(even), "");
}

}  // namespace
}  // namespace convoy::test
