// Sub-groups in a session: they are watched, interrupted and blamed like the whole job.
#include <optional>
#include <stdexcept>

#include "convoy/hooks/monitored_training_session.h"
#include "job/internal/job_services.h"
#include "tests/support/scenario.h"

namespace convoy::test {
namespace {

auto EveryRankGets(const ::testing::Matcher<absl::Status>& matcher) {
  return ::testing::Each(::testing::Field("status", &RankResult::status, matcher));
}

class BarrierHook final : public Hook {
 public:
  explicit BarrierHook(Communicator& group) : group_(group) {}
  absl::Status AfterRun(AfterRunContext& /*run*/) override { return group_.Barrier().Wait(); }

 private:
  Communicator& group_;
};

// Four ranks form a square. Each step adds up the ranks' numbers along the rows, and then along the
// columns. Rank 3 has a part of its own to play.
class SubGroupsTest : public ScenarioTest {
 protected:
  std::vector<RankResult> Train(const std::function<void(Step&)>& in_step_of_rank_3) {
    const auto body = [&](Job& job) {
      Communicator row = job.communicator().SplitByHost().value();
      Communicator column = job.communicator().Split(row.rank()).value();
      Scaffold scaffold(job);
      int64_t total = 0;
      scaffold.AddVariable("total", total);
      const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
        if (step.number() == 4 && hang_timeout_) job.set_hang_timeout(*hang_timeout_);
        if (step.number() == 5 && job.rank() == 3) in_step_of_rank_3(step);
        std::vector<int64_t> values(50'000, job.rank());
        ThrowIfFailed(row.AllReduce(values).Wait());
        ThrowIfFailed(column.AllReduce(values).Wait());
        total += values.back();
      });
      TrainingOptions options{.run_dir = run_dir_.path(), .last_step = 8};
      options.recovery.backoff = absl::ZeroDuration();
      if (has_chief_only_hook_) options.hooks = {ChiefOnly(std::make_shared<BarrierHook>(row))};

      auto session = MonitoredTrainingSession(scaffold, options).value();
      while (!session.ShouldStop()) session.Run(train).IgnoreError();
      totals_[job.rank()] = total;
      ThrowIfFailed(session.Close());
      ThrowIfFailed(row.Barrier().Wait());
      return column.Barrier().Wait();
    };
    return RunRanks(4, body, {.ranks_per_host = 2});
  }

  std::optional<absl::Duration> hang_timeout_;
  bool has_chief_only_hook_ = false;
  std::vector<int64_t> totals_ = std::vector<int64_t>(4);
};

TEST_F(SubGroupsTest, ARankThatThrowsIsBlamedInEveryGroup) {
  for (const RankResult& result : Train([](Step&) { throw std::runtime_error("planned"); })) {
    EXPECT_THAT(result.status.ToString(), ::testing::ContainsRegex("rank 3 on .*step 5.*planned"));
  }
}

TEST_F(SubGroupsTest, ARankThatHangsIsBlamed) {
  hang_timeout_ = absl::Seconds(2);
  const auto hang = [](Step& step) { step.job().services().failure()->WaitFor(absl::Minutes(1)); };
  EXPECT_THAT(Train(hang),
              EveryRankGets(FailsWith(absl::StatusCode::kDeadlineExceeded, "rank 3 on ")));
}

TEST_F(SubGroupsTest, RanksThatWaitInDifferentGroupsGetAVerdict) {
  hang_timeout_ = absl::Seconds(2);
  const auto stray = [](Step& step) { ThrowIfFailed(step.communicator().Barrier().Wait()); };
  EXPECT_THAT(Train(stray), EveryRankGets(FailsWith(absl::StatusCode::kDeadlineExceeded,
                                                    "waiting for a collective of ranks 0, 2")));
}

TEST_F(SubGroupsTest, TheyGoOnWorkingAfterARecovery) {
  bool has_struck = false;
  const auto strike = [&](Step&) {
    if (!std::exchange(has_struck, true)) ThrowIfFailed(absl::UnavailableError("planned"));
  };
  EXPECT_THAT(Train(strike), EveryRankGets(IsOk()));
  EXPECT_TRUE(has_struck);
  EXPECT_THAT(totals_, ::testing::Each(8 * 6));
}

TEST_F(SubGroupsTest, TheEndOfOneRanksInputStopsAllAtTheSameStep) {
  EXPECT_THAT(Train([](Step&) { ThrowIfFailed(EndOfInput()); }), EveryRankGets(IsOk()));
  EXPECT_THAT(totals_, ::testing::Each(4 * 6));
}

TEST_F(SubGroupsTest, AChiefOnlyHookMayNotUseThem) {
  has_chief_only_hook_ = true;
  EXPECT_THAT(Train([](Step&) {}), EveryRankGets(FailsWith(absl::StatusCode::kInvalidArgument,
                                                           "Cannot start a barrier")));
}

TEST(SplitTest, CallsThatDifferAreNamedWithRanksOfTheJob) {
  const auto results = RunRanks(4, [](Job& job) {
    Communicator group = job.communicator().Split(job.rank() % 2, -job.rank()).value();
    int32_t value = 0;
    absl::Status status = (job.rank() == 1 ? group.Barrier() : group.Broadcast(value)).Wait();
    // The mistake does not concern the other group, or the whole job, until it is passed on.
    ThrowIfFailed(job.communicator().Barrier().Wait());
    EXPECT_EQ(status.ok(), job.rank() % 2 == 0);
    if (status.ok()) return;
    EXPECT_THAT(status,
                FailsWith(absl::StatusCode::kFailedPrecondition,
                          "in the sub-group of ranks 3, 1: rank 3 is in a broadcast (4 bytes "
                          "from rank 3), but rank 1 is in a barrier"));
  });
  EXPECT_THAT(results, EveryRankGets(IsOk()));
}

TEST(SplitTest, ANegativeColorIsRefusedOnEveryRank) {
  EXPECT_THAT(RunRanks(2, [](Job& job) { return job.communicator().Split(-job.rank()).status(); }),
              EveryRankGets(FailsWith(absl::StatusCode::kInvalidArgument,
                                      "Rank 1 called Split with the color -1")));
}

TEST(SplitTest, ASubGroupMayOutliveItsJob) {
  std::vector<std::optional<Communicator>> groups(2);
  EXPECT_THAT(
      RunRanks(2, [&](Job& job) { groups[job.rank()] = job.communicator().Split(0).value(); }),
      EveryRankGets(IsOk()));
  const auto has_finished = FailsWith(absl::StatusCode::kFailedPrecondition, "has finished");
  EXPECT_THAT(groups[0].value().Barrier().Wait(), has_finished);
  EXPECT_THAT(groups[1].value().SplitByHost().status(), has_finished);
}

}  // namespace
}  // namespace convoy::test
