#include "convoy/hooks/evaluation.h"

#include <array>
#include <atomic>
#include <cmath>
#include <sstream>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/testing/hook_tester.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;

void LogOne(EvaluationBatch& batch) { batch.Log("one", 1); }

TEST(EvaluationTest, EachSampleCountsOnceWithAnUnevenLastBatchOrARankWithNone) {
  for (const int ranks : {1, 2, 4}) {
    for (const int64_t batch_size : {1, 4, 8, 100}) {
      std::array<std::atomic<int>, 21> seen{};
      const auto mean_square = [&](EvaluationBatch& batch) {
        double sum = 0;
        for (const int64_t index : batch.indices()) {
          ++seen.at(index);
          sum += static_cast<double>(index * index);
        }
        batch.Log("square", sum / static_cast<double>(batch.indices().size()));
      };
      ExpectOnRanks(ranks, [&](Job& job) {
        const Metrics metrics = Evaluate(Scaffold(job), {21, batch_size, mean_square}).value();
        EXPECT_NEAR(metrics.at("square"), 2870.0 / 21, 1e-12);
      });
      for (const auto& times : seen) EXPECT_EQ(times, 1);
    }
  }
}

// The error of a run whose evaluation does `fault` in rank 1's first batch.
absl::Status OutcomeOf(const std::function<void(Job&)>& fault) {
  HookTester tester(2, [&](Program& program) {
    const auto function = [&, &job = program.scaffold.job()](EvaluationBatch& batch) {
      if (batch.indices().front() == 4) fault(job);
    };
    program.options.save_every = {.steps = 2};
    program.options.hooks = {EvaluationHook({10, 4, function}, {.steps = 2})};
  });
  const RunResult result = tester.RunTo(9);
  EXPECT_EQ(result.step, 2);
  EXPECT_FALSE(fs::exists(tester.run_dir() / "checkpoints/step-2"));
  return result.status;
}

TEST(EvaluationTest, AnIndexOutOfRangeFailsTheRunWithItsMessage) {
  const absl::Status status = OutcomeOf([](Job&) { throw std::out_of_range("index 7 of 5"); });
  EXPECT_FALSE(IsEndOfInput(status));
  EXPECT_THAT(std::string(status.message()),
              ::testing::ContainsRegex(
                  "rank 1 on .*step 2, evaluation 'eval', samples 4 to 7: .*index 7 of 5"));
}

TEST(EvaluationTest, EvenAnEndOfInputIsAFailure) {
  EXPECT_THAT(OutcomeOf([](Job&) { ThrowIfFailed(EndOfInput()); }),
              FailsWith(kOutOfRange, "it should have 10 samples"));
}

TEST(EvaluationTest, ACollectiveInABatchIsAnError) {
  EXPECT_THAT(OutcomeOf([](Job& job) { ThrowIfFailed(job.communicator().Barrier().Wait()); }),
              FailsWith(kInvalidArgument, "a batch cannot use collectives"));
}

TEST(EvaluationTest, RunsWhenDueAndOnceForTheLastStep) {
  HookTester tester(2, [](Program& program) {
    program.options.hooks = {EvaluationHook({5, 2, LogOne}, {.steps = 3})};
  });
  EXPECT_THAT(tester.RunTo(3).log, ElementsAre("step 3: eval/one = 1"));
  ASSERT_OK(tester.RunTo(7).status);
  EXPECT_THAT(tester.Scalars("eval/one"), ElementsAre(Key(3), Key(6), Key(7)));
}

TEST(EvaluationTest, TheNextStartWritesAFinalEvaluationThatWasCutShortAndOnlyOnce) {
  HookTester tester(
      2, [](Program& program) { program.options.hooks = {EvaluationHook({5, 2, LogOne}, {})}; });
  ASSERT_OK(tester.CrashAfter(10).status);
  ASSERT_THAT(tester.Scalars("eval/one"), IsEmpty());
  for (int start = 0; start < 2; ++start) {
    EXPECT_THAT(tester.RunTo(10).steps, IsEmpty());
    EXPECT_THAT(tester.Scalars("eval/one"), ElementsAre(Key(10)));
    EXPECT_EQ(tester.Scalars("loss").size(), 10U);
  }
}

TEST(EvaluationTest, DoesNotHoldUpAStopThatWasAskedFor) {
  HookTester tester(2, [](Program& program) {
    program.options.hooks = {EvaluationHook({5, 2, LogOne}, {}),
                             PeriodicHook("stop", {.steps = 2}, [](auto& r) { r.RequestStop(); })};
  });
  EXPECT_EQ(tester.RunTo(9).step, 3);
  EXPECT_THAT(tester.Scalars("eval/one"), IsEmpty());
}

// The training's weight is ten times its step.
class FollowRunTest : public ::testing::Test {
 protected:
  // `meanwhile` is called on the chief, in each evaluation.
  RankResult Follow(FollowOptions options, const std::function<void(double weight)>& meanwhile) {
    options.run_dir = training_.run_dir();
    options.sinks.push_back(JsonLinesSink(output_ / "eval.jsonl"));
    options.poll_interval = absl::Milliseconds(1);
    return RunRanks(2, [&](Job& job) {
      double weight = -1;
      Scaffold scaffold(job);
      scaffold.AddVariable("weight", weight);
      const auto function = [&](EvaluationBatch& batch) {
        batch.Log("w", weight);
        if (job.is_chief()) meanwhile(weight);
      };
      return FollowRun(scaffold, {.size = 2, .batch = 1, .function = function}, options);
    })[0];
  }

  std::vector<int> StepsEvaluated() const {
    std::vector<int> steps;
    std::istringstream lines(ReadFile(output_ / "eval.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      const int step = steps.emplace_back(std::stoi(line.substr(8)));
      EXPECT_EQ(line, absl::StrCat("{\"step\":", step, ",\"eval/w\":", 10 * step, ".0}"));
    }
    return steps;
  }

  TempDirectory output_;
  double weight_ = 0;
  double momentum_ = 0;
  std::function<void(Program&)> more_ = [](Program&) {};
  HookTester training_{1, [this](Program& program) {
                         program.scaffold.AddVariable("weight", weight_);
                         program.scaffold.AddVariable("momentum", momentum_);
                         program.options.save_every = {.steps = 1};
                         program.options.checkpoints.keep_last = 3;
                         program.loss = [this](Step&) { return weight_ += 10; };
                         more_(program);
                       }};
};

TEST_F(FollowRunTest, KeepsUpWithARunThatDeletesCheckpointsBeforeTheirTurn) {
  ASSERT_OK(training_.RunTo(2).status);
  const auto train_on = [&](double weight) {
    if (weight != 10) return;
    EXPECT_OK(training_.RunTo(9).status);
  };
  EXPECT_OK(Follow({.last_step = 9}, train_on).status);
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1, 7, 8, 9));
}

TEST_F(FollowRunTest, StartedAgainItEvaluatesOnlyWhatItsSinksLack) {
  std::vector<double> weights;
  const auto note = [&](double weight) { weights.push_back(weight); };
  ASSERT_OK(training_.RunTo(2).status);
  ASSERT_OK(Follow({.last_step = 2}, note).status);
  ASSERT_OK(training_.RunTo(3).status);
  ASSERT_OK(Follow({.last_step = 3}, note).status);
  ASSERT_OK(Follow({.last_step = 3}, note).status);
  EXPECT_THAT(weights, ElementsAre(0, 10, 20, 30));
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1, 2, 3));
}

TEST_F(FollowRunTest, ANewSinkCatchesUpAndAnOldOneKeepsWhatItHas) {
  const auto ignore = [](double) {};
  ASSERT_OK(training_.RunTo(2).status);
  ASSERT_OK(Follow({.last_step = 2}, ignore).status);
  const std::string before = ReadFile(output_ / "eval.jsonl");
  ASSERT_OK(training_.RunTo(3).status);
  ASSERT_OK(
      Follow({.sinks = {JsonLinesSink(output_ / "new.jsonl")}, .last_step = 3}, ignore).status);
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(before.substr(0, before.find('\n') + 1) + ReadFile(output_ / "new.jsonl"),
            ReadFile(output_ / "eval.jsonl"));
}

TEST_F(FollowRunTest, PassesOverCheckpointsThatAreHalfDeletedOrDamaged) {
  ASSERT_OK(training_.RunTo(3).status);
  fs::remove(training_.run_dir() / "checkpoints/step-1/rank-0.safetensors");
  const fs::path flipped = training_.run_dir() / "checkpoints/step-2/rank-0.safetensors";
  std::string bytes = ReadFile(flipped);
  bytes.back() ^= 1;
  WriteFile(flipped, bytes);

  const RankResult chief = Follow({.max_wait = absl::Milliseconds(5)}, [](double) {});
  EXPECT_OK(chief.status);
  EXPECT_THAT(chief.log, Contains(HasSubstr("Passing over the checkpoint")).Times(2));
  EXPECT_THAT(StepsEvaluated(), ElementsAre(3));
}

TEST_F(FollowRunTest, SurvivesRetentionInARunThatIsUnderWay) {
  const std::jthread train([this] { EXPECT_OK(training_.RunTo(60).status); });
  EXPECT_OK(Follow({.last_step = 60, .max_wait = absl::Minutes(1)}, [](double) {}).status);
  EXPECT_THAT(StepsEvaluated(), Contains(60));
}

TEST_F(FollowRunTest, FailsAtItsEndIfASinkStillDoes) {
  struct DownSink final : Sink {
    absl::Status Write(int64_t /*step*/, const Summaries& /*summaries*/) override {
      return absl::UnavailableError("it is down");
    }
  };
  ASSERT_OK(training_.RunTo(2).status);
  EXPECT_THAT(
      Follow({.sinks = {std::make_shared<DownSink>()}, .last_step = 2}, [](double) {}).status,
      FailsWith(kInternal, "it is down"));
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1, 2));
}

TEST_F(FollowRunTest, WithdrawsTheResultsOfCheckpointsThatTheUserHasRolledBack) {
  ASSERT_OK(training_.RunTo(2).status);
  const fs::path checkpoints = training_.run_dir() / "checkpoints";
  const auto roll_back = [&](double weight) {
    if (weight == 20) fs::rename(checkpoints / "step-2", checkpoints / "rolled-back-step-2");
  };
  EXPECT_OK(Follow({.max_wait = absl::Milliseconds(5)}, roll_back).status);
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1));
}

// Step 5's batch adds 1000 to the weight, which shows as a spike in step 6. Both are left out.
class FollowRollbackTest : public FollowRunTest {
 protected:
  void SetUp() override {
    more_ = [this](Program& program) {
      program.options.checkpoints.keep_last = 0;
      program.options.on_non_finite = OnNonFinite::kRollBack;
      program.options.guard = {.spike_deviations = 10, .spike_window = 2};
      program.loss = [this](Step& step) {
        const double loss = weight_ > 1000 ? 99 : 1;
        weight_ += step.number() == 5 && step.batches_to_skip() == 0 ? 1000 : 10;
        return loss;
      };
    };
    ASSERT_OK(training_.RunTo(5).status);
  }
};

TEST_F(FollowRollbackTest, ReplacesTheResultOfACheckpointThatWasRolledBack) {
  std::vector<double> weights;
  const auto train_on = [&](double weight) {
    weights.push_back(weight);
    if (weight < 1000) return;
    EXPECT_OK(training_.RunTo(6).status);
  };
  EXPECT_OK(Follow({.last_step = 6}, train_on).status);
  EXPECT_THAT(weights, ElementsAre(0, 10, 20, 30, 40, 1040, 50, 60));
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1, 2, 3, 4, 5, 6));
}

TEST_F(FollowRollbackTest, DoesSoAlsoIfItWasNotRunningAtTheTime) {
  ASSERT_OK(Follow({.last_step = 5}, [](double) {}).status);
  ASSERT_OK(training_.RunTo(7).status);
  std::vector<double> weights;
  for (int start = 0; start < 2; ++start) {
    EXPECT_OK(Follow({.last_step = 7}, [&](double weight) { weights.push_back(weight); }).status);
  }
  EXPECT_THAT(weights, ElementsAre(50, 60, 70));
  EXPECT_THAT(StepsEvaluated(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

TEST_F(FollowRunTest, GivesUpOnALastStepThatNeverComes) {
  EXPECT_THAT(Follow({.last_step = 1, .max_wait = absl::Milliseconds(5)}, nullptr).status,
              FailsWith(kDeadlineExceeded, "No new checkpoint came"));
}

}  // namespace
}  // namespace convoy::test
