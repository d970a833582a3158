#include "convoy/hooks/guards.h"

#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/input/sampler.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/ranks.h"
#include "hooks/rollback_journal.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

// Three ranks train on one sample each. A step's loss is 1, except on rank 1 in the bad batches.
// A poisoned batch looks good, but its update spoils every loss from `delay_` steps later on.
class BadBatchTest : public ::testing::Test {
 protected:
  void SetUpProgram(Program& program) {
    auto sampler = Sampler::Create(program.scaffold, {300, 3, 0, /*shuffle=*/false}).value();
    program.options.save_every = {.steps = 4};
    program.options.on_non_finite = action_;
    program.options.guard = guard_;
    program.options.recovery.max_recoveries = 0;
    program.options.recovery.backoff = absl::ZeroDuration();
    program.options.checkpoints.keep_last = keep_last_;
    program.options.hooks = hooks_(program);
    int64_t& poisoned_in = poisoned_in_.at(program.scaffold.job().rank()) = 0;
    program.scaffold.AddVariable("poisoned_in", poisoned_in);
    program.loss = [this, sampler, &poisoned_in](Step& step) mutable {
      const int64_t batch = sampler.Batch(step).front() / 3;
      last_steps_.at(step.job().rank()) = step.number();
      step.Log("batch", batch);
      if (poisoned_in > 0 && step.number() >= poisoned_in + delay_) return bad_loss_;
      if (batch == poisoned_batch_) poisoned_in = step.number();
      if (!bad_batches_.contains(batch)) return 1.0;
      if (spoils_gradients_) {
        const bool is_own = step.job().rank() == 2;
        step.MarkGradientsNotFinite(is_own ? "dense" : "averaged", is_own);
      }
      return step.job().rank() == 1 ? bad_loss_ : 1.0;
    };
  }

  void Poison(int64_t batch, int64_t delay) {
    guard_ = {.spike_deviations = 10, .spike_window = 4};
    bad_batches_ = {};
    bad_loss_ = 31;
    poisoned_batch_ = batch;
    delay_ = delay;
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
  int64_t poisoned_batch_ = -1;
  int64_t delay_ = 1;
  int keep_last_ = 5;
  std::function<Hooks(Program&)> hooks_ = [](Program&) { return Hooks(); };
  std::array<int64_t, 3> poisoned_in_{};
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

TEST_F(BadBatchTest, TheStateThatStoppedTheRunIsNotEvaluatedEvenByAnEarlierHook) {
  hooks_ = [](Program& program) {
    program.options.on_non_finite = std::nullopt;
    const auto score = [](EvaluationBatch& batch) { batch.Log("one", 1); };
    return Hooks{EvaluationHook({3, 1, score}, {.steps = 3}), NanGuardHook(OnNonFinite::kStop)};
  };
  EXPECT_EQ(tester_.RunTo(20).step, 6);
  EXPECT_THAT(tester_.Scalars("eval/one"), ElementsAre(Pair(3, 1)));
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
  bad_batches_ = {5, 9};
  const RunResult result = tester_.RunTo(9);
  EXPECT_OK(result.status);
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 4, 6, 7, 8, 10));
  EXPECT_THAT(result.steps, ElementsAre(1, 2, 3, 4, 5, 6, 5, 6, 7, 8, 9, 9));
  EXPECT_THAT(tester_.Scalars("loss"), Each(Pair(::testing::_, 1)));
  EXPECT_EQ(ReadFile(tester_.run_dir() / "rollbacks.txt"),
            "6 the loss is NaN on rank 1\n9 the loss is NaN on rank 1\n");
}

TEST_F(BadBatchTest, ARunThatStartsAfreshSkipsNothingThatAnEarlierOneDid) {
  bad_batches_ = {1};
  ASSERT_OK(tester_.RunTo(3).status);
  ASSERT_THAT(BatchesUsed(), ElementsAre(0, 2, 3));
  fs::remove_all(tester_.run_dir() / "checkpoints");
  bad_batches_ = {};
  EXPECT_OK(tester_.RunTo(3).status);
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2));
}

TEST_F(BadBatchTest, ASpikeThatThePreviousUpdateCausedTakesOneRollback) {
  Poison(5, /*delay=*/1);
  const RunResult result = tester_.RunTo(8);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, Contains(HasSubstr("Rolling back")).Times(1));
  EXPECT_THAT(result.log,
              Contains(HasSubstr("back to step 4, to skip the batches of steps 6 to 7")));
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 4, 7, 8, 9));
}

TEST_F(BadBatchTest, ACheckpointThatHoldsTheCauseIsSetAside) {
  Poison(7, /*delay=*/1);
  ASSERT_OK(tester_.RunTo(8).status);
  EXPECT_OK(tester_.RunTo(10).status);
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 9, 10, 11));
  EXPECT_TRUE(fs::exists(tester_.run_dir() / "checkpoints/rolled-back-step-8"));
}

TEST_F(BadBatchTest, ARollbackThatDidNotHelpGoesFurtherBackAndARestartSkipsTheSame) {
  Poison(10, /*delay=*/4);
  const RunResult result = tester_.CrashAfter(15);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, Contains(HasSubstr("steps 14 to 15 (1 of")));
  EXPECT_THAT(result.log, Contains(HasSubstr("steps 8 to 15 (2 of")));
  const std::vector<double> used = BatchesUsed();
  EXPECT_THAT(used, ElementsAre(0, 1, 2, 3, 4, 5, 6, 17, 18, 19, 20, 21, 22, 23, 24));

  for (const char* step : {"step-8", "step-12"}) {
    fs::remove_all(tester_.run_dir() / "checkpoints" / step);
  }
  EXPECT_EQ(tester_.RunTo(15).steps.size(), 11U);
  EXPECT_EQ(BatchesUsed(), used);
}

TEST_F(BadBatchTest, ANanThatAnEarlierUpdateCausedIsCuredToo) {
  Poison(7, /*delay=*/1);
  guard_ = {};
  bad_loss_ = NAN;
  EXPECT_OK(tester_.RunTo(9).status);
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 4, 10, 11, 12, 13));
}

TEST_F(BadBatchTest, TheOnlyCheckpointIsKeptThoughItHoldsTheCause) {
  Poison(7, /*delay=*/1);
  keep_last_ = 1;
  const RunResult result = tester_.RunTo(10);
  EXPECT_THAT(result.status, FailsWith(kInternal, "limit of 3 rollbacks"));
  EXPECT_THAT(result.log, Contains(HasSubstr("no older checkpoint is left: raise keep_last")));
  EXPECT_TRUE(fs::exists(tester_.run_dir() / "checkpoints/step-8"));
}

TEST(RollbackJournalTest, LeavesOutWhatErasingFromAListOfBatchesWould) {
  std::mt19937 random(1);  // NOLINT(*-msc32-c, *-msc51-cpp, *-random-generator-seed)
  Job job = MakeSoloJob();
  for (int trial = 0; trial < 50; ++trial) {
    RollbackJournal journal;
    std::vector<int64_t> batches(100);
    std::iota(batches.begin(), batches.end(), 0);
    for (int rollback = 0; rollback < 6; ++rollback) {
      const auto first = static_cast<int64_t>(1 + (random() % 12));
      const auto last = first + static_cast<int64_t>(random() % 5);
      ASSERT_OK(journal.Add(job, {first, last}, ""));
      batches.erase(batches.begin() + first - 1, batches.begin() + last);
    }
    int64_t batch = -1;
    for (int64_t number = 1; number <= 30; ++number) {
      Step step(job, number);
      journal.StepBegins(step);
      ASSERT_EQ(batch += step.batches_to_skip() + 1, batches[number - 1]);
    }
  }
}

TEST_F(BadBatchTest, TheCountOfRollbacksOutlastsRestarts) {
  guard_.limit = 2;
  bad_batches_ = {1, 5, 9};
  ASSERT_OK(tester_.CrashAfter(7).status);
  EXPECT_THAT(tester_.RunTo(20).status, FailsWith(kInternal, "limit of 2 rollbacks, listed in"));
  EXPECT_THAT(tester_.RunTo(20).status, FailsWith(kInternal, "limit of 2 rollbacks, listed in"));
}

TEST_F(BadBatchTest, ADamagedListOfRollbacksIsNamed) {
  ASSERT_OK(tester_.RunTo(1).status);
  for (const std::string entry : {"what", "5-3 backwards", "-2 negative", "4- cut"}) {
    WriteFile(tester_.run_dir() / "rollbacks.txt", "2-3 fine\r\n" + entry);
    EXPECT_THAT(tester_.RunTo(1).status, FailsWith(kDataLoss, "Entry 2 of"));
  }
}

TEST_F(BadBatchTest, ASpikeIsRolledBackWithTheHistoryFromBeforeARestart) {
  guard_ = {.spike_deviations = 10, .spike_window = 4};
  bad_loss_ = 31;
  ASSERT_OK(tester_.RunTo(4).status);
  const RunResult result = tester_.RunTo(7);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, Contains(HasSubstr("step 6: 'loss' has spiked from about 1 to 11, most "
                                             "of all on rank 1 (31)")));
  EXPECT_THAT(BatchesUsed(), ElementsAre(0, 1, 2, 3, 6, 7, 8));
}

TEST_F(BadBatchTest, ASmallRiseIsNoSpike) {
  guard_ = {.spike_deviations = 10, .spike_window = 4};
  bad_loss_ = 1.2;
  EXPECT_THAT(tester_.RunTo(7).log, IsEmpty());
}

TEST_F(BadBatchTest, WithoutTheGuardALossThatStaysNanIsNeitherSavedNorASuccess) {
  hooks_ = [](Program& program) {
    program.options.on_non_finite = std::nullopt;
    return Hooks();
  };
  bad_batches_ = {5, 6, 7, 8};
  EXPECT_THAT(tester_.RunTo(7).status, FailsWith(kInternal, "by step 7: the loss is not finite"));
  EXPECT_THAT(tester_.RunTo(20).status, FailsWith(kInternal, "by step 8: the loss is not finite"));
  EXPECT_FALSE(fs::exists(tester_.run_dir() / "checkpoints/step-7"));
  EXPECT_FALSE(fs::exists(tester_.run_dir() / "checkpoints/step-8"));
}

TEST(NanGuardTest, WithoutItSkippedUpdatesAreToldOfAndFailARunThatDoesNotRecover) {
  const auto skipping = [](int64_t last_bad, int64_t last_step) {
    return HookTester(2,
                      [&](Program& program) {
                        program.options.on_non_finite = std::nullopt;
                        program.options.save_every = {};
                        program.loss = [&](Step& step) {
                          if (step.number() > last_bad) return 1.0;
                          step.MarkGradientsNotFinite();
                          return double{NAN};
                        };
                      })
        .RunTo(last_step);
  };
  const RunResult recovered = skipping(10, 11);
  EXPECT_OK(recovered.status);
  EXPECT_THAT(recovered.log,
              ElementsAre(HasSubstr("step 1 are not finite, so its update is skip")));
  EXPECT_THAT(skipping(10, 10).status, FailsWith(kInternal, "the last 10 updates were skipped"));
  EXPECT_THAT(skipping(999, 999).status, FailsWith(kInternal, "by step 100: the last 100"));
}

TEST(NanGuardTest, HasTheGradientsCheckedBeforeEachStepsOps) {
  for (const bool is_on : {true, false}) {
    HookTester tester(2, [&](Program& program) {
      if (!is_on) program.options.on_non_finite = std::nullopt;
      program.loss = [](Step& step) { return step.checks_gradients() ? 1.0 : 0.0; };
    });
    ASSERT_OK(tester.RunTo(2).status);
    EXPECT_THAT(tester.Scalars("loss"), ElementsAre(Pair(1, is_on), Pair(2, is_on)));
  }
}

TEST(ProfilerTest, ATraceThatCannotBeWrittenIsTriedAgainOrFailsTheFinishedRun) {
  for (const bool is_mended : {true, false}) {
    HookTester tester(1, [&](Program& program) {
      const fs::path traces = program.options.run_dir / "traces";
      WriteFile(traces, "in the way");
      program.options.hooks = {ProfilerHook(traces, {.steps = 3})};
      program.loss = [=](Step& step) {
        if (is_mended && step.number() == 5) fs::remove(traces);
        return 0.0;
      };
    });
    EXPECT_EQ(tester.RunTo(7).status.code(), is_mended ? kOk : kInternal);
    EXPECT_EQ(fs::exists(tester.run_dir() / "traces/timeline-3.json"), is_mended);
    EXPECT_TRUE(fs::exists(tester.run_dir() / "checkpoints/step-7"));
  }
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

}  // namespace
}  // namespace convoy::test
