// What one rank wants, or suffers, all ranks act on at the same step.
#include <atomic>
#include <stdexcept>

#include "convoy/hooks/monitored_training_session.h"
#include "tests/support/scenario.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::MatchesRegex;

using Action = std::function<absl::Status(HookContext&)>;

class ActionHook final : public Hook {
 public:
  explicit ActionHook(Action after_run) : after_run_(std::move(after_run)) {}
  absl::Status AfterRun(AfterRunContext& run) override { return after_run_(run); }

 private:
  Action after_run_;
};

// Three ranks add up their numbers in each step. Rank 1 has a part of its own to play.
class RanksAgreeTest : public ScenarioTest {
 protected:
  std::vector<RankResult> Train() {
    return RunRanks(3, [&](Job& job) {
      Scaffold scaffold(job);
      int64_t total = 0;
      scaffold.AddVariable("total", total);
      const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
        if (job.rank() == 1 && in_step_) ThrowIfFailed(in_step_(step));
        // Large enough to take several rounds, so that a failure finds the others in the middle.
        std::vector<int64_t> values(100'000, job.rank());
        ThrowIfFailed(step.communicator().AllReduce(values).Wait());
        total += values.back();
      });
      TrainingOptions options{
          .run_dir = run_dir_.path(), .last_step = 10, .save_every = save_every_};
      options.recovery.backoff = absl::ZeroDuration();
      if (job.rank() == 1 && after_run_) options.hooks = {std::make_shared<ActionHook>(after_run_)};

      auto session = MonitoredTrainingSession(scaffold, options).value();
      while (!session.ShouldStop()) session.Run(train).IgnoreError();
      steps_[job.rank()] = session.global_step();
      EXPECT_EQ(total, 3 * session.global_step());
      return session.Close();
    });
  }

  void ExpectAllEndWellAt(int64_t step) {
    EXPECT_THAT(Train(), Each(Field(&RankResult::status, IsOk())));
    EXPECT_THAT(steps_, Each(step));
  }

  void AfterStep(int64_t step, const std::function<void(HookContext&)>& act) {
    after_run_ = [=](HookContext& context) {
      if (context.global_step() == step) act(context);
      return absl::OkStatus();
    };
  }

  std::function<absl::Status(Step&)> in_step_;
  Action after_run_;
  Every save_every_;
  std::array<int64_t, 3> steps_{};
};

TEST_F(RanksAgreeTest, OnAHooksStopOneStepLater) {
  AfterStep(4, [](HookContext& context) { context.RequestStop(); });
  ExpectAllEndWellAt(5);
  EXPECT_THAT(StepsOnDisk(), ElementsAre(5));
}

TEST_F(RanksAgreeTest, OnAHooksSaveOneStepLater) {
  AfterStep(4, [](HookContext& context) { context.RequestSave(); });
  ExpectAllEndWellAt(10);
  EXPECT_THAT(StepsOnDisk(), ElementsAre(5, 10));
}

TEST_F(RanksAgreeTest, OnACoordinatorsStop) {
  AfterStep(4, [](HookContext& context) { context.coordinator().RequestStop(); });
  ExpectAllEndWellAt(6);
}

TEST_F(RanksAgreeTest, OnTheEndOfOneRanksInputInThatVeryStep) {
  in_step_ = [](Step& step) { return step.number() == 7 ? EndOfInput() : absl::OkStatus(); };
  ExpectAllEndWellAt(6);
  EXPECT_THAT(StepsOnDisk(), ElementsAre(6));
}

TEST_F(RanksAgreeTest, OnAnEndOfInputThatAHookMeets) {
  after_run_ = [](HookContext& c) {
    return c.global_step() == 6 ? EndOfInput() : absl::OkStatus();
  };
  ExpectAllEndWellAt(6);
}

TEST_F(RanksAgreeTest, NotToSaveWhatOneRankFoundBad) {
  save_every_.steps = 4;
  AfterStep(8, [](HookContext& context) { context.BlockSaves(); });
  ExpectAllEndWellAt(10);
  EXPECT_THAT(StepsOnDisk(), ElementsAre(0, 4));
}

TEST_F(RanksAgreeTest, OnTheFirstErrorAndSaveNothingAfterIt) {
  save_every_.steps = 3;
  in_step_ = [](Step& step) {
    if (step.number() == 7) throw std::runtime_error("boom");
    return absl::OkStatus();
  };
  const std::vector<RankResult> ranks = Train();
  EXPECT_THAT(ranks,
              Each(Field(&RankResult::status, FailsWith(kUnknown, "step 7, op 'train': boom"))));
  EXPECT_THAT(ranks[0].log.back(), MatchesRegex("error: rank 1 on .+, step 7, op 'train': boom"));
  // Rank 1 failed after it had confirmed step 6, unless another rank was still on its way there.
  EXPECT_THAT(StepsOnDisk(), ::testing::AnyOf(ElementsAre(0, 3, 6), ElementsAre(0, 3)));
}

TEST_F(RanksAgreeTest, ToRecoverTogether) {
  save_every_.steps = 3;
  in_step_ = [failures = 0](Step& step) mutable {
    return step.number() == 8 && failures++ < 2 ? absl::UnavailableError("flaky")
                                                : absl::OkStatus();
  };
  ExpectAllEndWellAt(10);
}

TEST_F(RanksAgreeTest, ThatACollectiveOfOneRankAloneIsAnError) {
  after_run_ = [](HookContext& context) {
    return context.job().communicator().Barrier("mine").Wait();
  };
  EXPECT_THAT(Train(),
              Each(Field(&RankResult::status,
                         FailsWith(kFailedPrecondition, "rank 1 is in a barrier for 'mine'"))));
}

}  // namespace
}  // namespace convoy::test
