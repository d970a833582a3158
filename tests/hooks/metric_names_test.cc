// Two sources of one metric name, names that nothing logs, and names that are not UTF-8.
#include <vector>

#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/ranks.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Pair;

std::function<double(Step&)> LossThatLogs(const std::string& name) {
  return [name](Step& step) {
    step.Log(name, 7.5);
    return 1.0;
  };
}

std::shared_ptr<Hook> HookThatLogs(const std::string& name, int64_t every) {
  return PeriodicHook("logger", {.steps = every}, [name](auto& run) { run.Log(name, 2); });
}

std::shared_ptr<Hook> EvaluationNamed(const std::string& name, int64_t every) {
  const auto score = [](EvaluationBatch& batch) { batch.Log("loss", 1); };
  return EvaluationHook({.size = 4, .batch = 2, .function = score, .name = name}, {.steps = every});
}

std::shared_ptr<Hook> ConstantRate(double rate) {
  return LearningRateHook([rate](int64_t) { return rate; }, [](double) {});
}

absl::Status OutcomeOfProgram(const std::function<void(Program&)>& set_up) {
  return HookTester(2, set_up).RunTo(9).status;
}

TEST(NameClashTest, AnOpCannotLogUnderTheNameOfItsValue) {
  HookTester tester(2, [](Program& program) { program.loss = LossThatLogs("loss"); });
  const RunResult result = tester.RunTo(9);
  EXPECT_THAT(result.status, FailsWith(kInvalidArgument, "and the step logs 'loss' too"));
  EXPECT_EQ(result.step, 1);
  EXPECT_THAT(tester.Scalars("loss"), ElementsAre());
}

TEST(NameClashTest, AnOpWithoutAValueMayLogUnderItsName) {
  HookTester tester(1, [](Program& program) {
    const auto extra = program.scaffold.AddOp("extra", [](Step& step) { step.Log("extra", 3); });
    program.options.hooks = {PeriodicHook("fetch", {.steps = 1}, [](auto&) {}, {extra})};
  });
  ASSERT_OK(tester.RunTo(1).status);
  EXPECT_THAT(tester.Scalars("extra"), ElementsAre(Pair(1, 3)));
}

TEST(NameClashTest, TwoOpsCannotLogOneName) {
  EXPECT_THAT(
      OutcomeOfProgram([](Program& program) {
        const auto other = program.scaffold.AddOp("other", LossThatLogs("accuracy"));
        program.loss = LossThatLogs("accuracy");
        program.options.hooks = {PeriodicHook("fetch", {.steps = 1}, [](auto&) {}, {other})};
      }),
      FailsWith(kInvalidArgument, "Both op 'other' and op 'loss' log 'accuracy'"));
}

TEST(NameClashTest, AnOpCannotLogTheNameOfAnOpThatIsSummarized) {
  EXPECT_THAT(OutcomeOfProgram([](Program& program) {
                const auto other = program.scaffold.AddOp("other", [] { return 1.0; });
                program.loss = LossThatLogs("other");
                program.options.hooks = {SummarySaverHook({}, {.steps = 1}, {other})};
              }),
              FailsWith(kInvalidArgument, "which is also an op that this hook writes"));
}

TEST(NameClashTest, AnOpCannotLogOneOfConvoysNamesWhileConvoyDoes) {
  EXPECT_OK(OutcomeOfProgram([](Program& p) { p.loss = LossThatLogs("learning_rate"); }));
  EXPECT_THAT(OutcomeOfProgram([](Program& program) {
                program.loss = LossThatLogs("learning_rate");
                program.options.hooks = {ConstantRate(1)};
              }),
              FailsWith(kInvalidArgument, "Both convoy's LearningRateHook and op 'loss' log"));
  EXPECT_THAT(OutcomeOfProgram([](Program& p) { p.loss = LossThatLogs("steps_per_second"); }),
              FailsWith(kInvalidArgument, "Both an op and a hook log 'steps_per_second'"));

  const auto clip_and_log = [](Job& job) {
    Scaffold scaffold(job);
    std::vector<float> weights(4);
    std::vector<float> gradient(4);
    auto adam = ShardedOptimizer::Create(scaffold, {{"w", weights, gradient}},
                                         {.rule = AdamRule(), .max_gradient_norm = 1})
                    .value();
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      adam.Update(step);
      return LossThatLogs("gradient_norm")(step);
    });
    return Train(scaffold, train, {.last_step = 1, .sinks = Sinks{TerminalSink(job.log())}});
  };
  EXPECT_THAT(RunRanks(1, clip_and_log)[0].status,
              FailsWith(kInvalidArgument, "Both convoy's gradient clipping and op 'loss' log"));
}

TEST(NameClashTest, ConvoysOwnMetricsOfTwoModelsGetTwoNames) {
  HookTester tester(2, [](Program& program) {
    program.options.hooks = {ConstantRate(1), ConstantRate(4), StepCounterHook({.steps = 2})};
  });
  ASSERT_OK(tester.RunTo(2).status);
  EXPECT_THAT(tester.Scalars("learning_rate"), ElementsAre(Pair(1, 1), Pair(2, 1)));
  EXPECT_THAT(tester.Scalars("learning_rate_2"), ElementsAre(Pair(1, 4), Pair(2, 4)));
  EXPECT_THAT(tester.Scalars("steps_per_second"), ElementsAre(Key(2)));
}

TEST(NameClashTest, TwoHooksOrAHookAndTheStepCannotShareANameEvenInDifferentSteps) {
  EXPECT_THAT(OutcomeOfProgram([](Program& program) {
                program.options.hooks = {EvaluationNamed("eval", 5), EvaluationNamed("eval", 7)};
              }),
              FailsWith(kInvalidArgument, "step 7, hook Evaluator::AfterStep: Another hook"));
  EXPECT_THAT(OutcomeOfProgram([](Program& program) {
                program.options.summary_every = {.steps = 100};
                program.options.hooks = {EvaluationNamed("", 5)};
              }),
              FailsWith(kInvalidArgument, "Both an op and a hook log 'loss'"));
}

TEST(NameClashTest, WhatAHookLogsSeveralTimesInACallIsAveraged) {
  HookTester tester(1, [](Program& program) {
    program.options.hooks = {PeriodicHook("parts", {.steps = 1}, [](AfterRunContext& run) {
      for (const double part : {1, 2, 6}) run.Log("part", part);
    })};
  });
  EXPECT_THAT(tester.RunTo(1).log, ElementsAre());
  EXPECT_THAT(tester.Scalars("part"), ElementsAre(Pair(1, 3)));
}

TEST(WatchedNameTest, OneThatNothingLogsIsRefusedAtTheFirstEvaluationWhichIsSaved) {
  for (const bool keeps_best : {true, false}) {
    HookTester tester(2, [&](Program& program) {
      program.options.hooks = {EvaluationNamed("eval", 3)};
      if (keeps_best) {
        program.options.keep_best = KeepBest{.metric = "eval/acc"};
      } else {
        program.options.hooks.push_back(EarlyStoppingHook({.metric = "eval/acc"}));
      }
    });
    const RunResult result = tester.RunTo(99);
    EXPECT_THAT(result.status,
                FailsWith(kInvalidArgument, "There are 'eval/loss', 'loss', 'steps_per_second'."));
    EXPECT_EQ(result.step, 3);
    EXPECT_TRUE(std::filesystem::exists(tester.run_dir() / "checkpoints/step-3"));
  }
}

TEST(WatchedNameTest, TheFirstEvaluationMayBeThatAtTheEnd) {
  const auto watching = [](const char* metric) {
    return OutcomeOfProgram([&](Program& program) {
      program.options.hooks = {EvaluationNamed("eval", 100)};
      program.options.keep_best = KeepBest{.metric = metric};
    });
  };
  EXPECT_OK(watching("eval/loss"));
  EXPECT_THAT(watching("accuracy"), FailsWith(kInvalidArgument, "It watches 'accuracy'"));
}

struct LateBloomer final : Hook {
  absl::Status AfterCreateSession(HookContext& context) override {
    if (announces) context.Log("late", 0);
    return absl::OkStatus();
  }
  absl::Status AfterStep(HookContext& context) override {
    if (context.global_step() % period == 0) context.Log("late", 1);
    return absl::OkStatus();
  }

  bool announces = false;
  int64_t period = 7;
};

TEST(WatchedNameTest, OneThatComesAfterTheFirstEvaluationIsWaitedFor) {
  for (const char* metric : {"test/loss", "bleu", "loss", "seldom", "late"}) {
    EXPECT_OK(OutcomeOfProgram([&](Program& program) {
      const auto late = std::make_shared<LateBloomer>();
      late->announces = true;
      program.options.hooks = {EvaluationNamed("eval", 2), EvaluationNamed("test", 4),
                               HookThatLogs("bleu", 5), late};
      program.options.keep_best = KeepBest{.metric = metric};
      program.loss = [](Step& step) {
        if (step.number() == 2 && step.job().rank() == 1) step.Log("seldom", 1);
        return 1.0;
      };
    })) << metric;
  }
}

TEST(WatchedNameTest, OneThatTheRunHasSeenIsNotRefusedAfterAResume) {
  HookTester tester(2, [](Program& program) {
    const auto late = std::make_shared<LateBloomer>();
    late->period = 3;
    program.options.hooks = {EvaluationNamed("eval", 4), late};
    program.options.keep_best = KeepBest{.metric = "late"};
  });
  ASSERT_OK(tester.RunTo(3).status);
  EXPECT_OK(tester.RunTo(9).status);
}

TEST(Utf8Test, NamesAndTextThatAreNotValidAreStoredSoThatTheReadersOpenThem) {
  const TempDirectory run;
  for (const auto& sink : {JsonLinesSink(run / "metrics.jsonl"), TensorBoardSink(run.path())}) {
    ASSERT_OK(sink->Start(0));
    ASSERT_OK(sink->Write(1, {{"caf\xe9", 1.0},
                              {"caf\xe8", 2.0},
                              {"caf\u00e9", 3.0},
                              {"note", std::string("\u00e9\xff \xed\xa0")}}));
    EXPECT_THAT(sink->LastUpTo(1)->names, ElementsAre("caf\\xe8", "caf\\xe9", "caf\u00e9", "note"));
  }
  EXPECT_THAT(ReadFile(run / "metrics.jsonl"), HasSubstr("\"note\":\"\u00e9\ufffd \ufffd"));

  if (RunProcess({"env", "python3", "-c", "import tensorboard"}).exit_code != 0) {
    GTEST_SKIP() << "The rest needs a python3 with tensorboard.";
  }
  const char* read = R"(
import json, sys
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
run = EventAccumulator(sys.argv[1]).Reload()
line = json.load(open(sys.argv[1] + "/metrics.jsonl", encoding="utf-8"))
assert run.Tensors("note")[0].tensor_proto.string_val[0].decode() == line["note"]
assert {"step", *run.Tags()["tensors"]} == set(line)
)";
  const ProcessResult reader = RunProcess({"python3", "-c", read, run.path()});
  EXPECT_EQ(reader.exit_code, 0) << reader;
}

}  // namespace
}  // namespace convoy::test
