// Metrics, summaries, sinks, triggers, and what a hook of one's own can do.
#include <array>
#include <atomic>
#include <cmath>
#include <vector>

#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/testing/hook_tester.h"
#include "tests/support/fakes.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::DoubleEq;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Pair;

TEST(MetricsTest, AreMeansOverTheSamplesOfTheRanksThatLoggedThem) {
  HookTester tester(3, [](Program& program) {
    program.loss = [](Step& step) {
      const int rank = step.job().rank();
      const double value = std::array{1.0, 5.0, double{NAN}}[rank];
      step.Log("by_samples", value);
      step.set_samples(std::array{3, 1, 0}[rank]);
      step.Log("by_tokens", rank, /*weight=*/rank == 2 ? 2 : 1);
      step.Log("constant", 0.1);
      if (rank == 1) step.Log("twice", 1);
      if (rank == 1) step.Log("twice", 2);
      return 10 * value;
    };
  });
  ASSERT_OK(tester.RunTo(1).status);
  EXPECT_THAT(tester.Scalars("loss"), ElementsAre(Pair(1, 20)));
  EXPECT_THAT(tester.Scalars("by_samples"), ElementsAre(Pair(1, 2)));
  EXPECT_THAT(tester.Scalars("by_tokens"), ElementsAre(Pair(1, 1.25)));
  EXPECT_THAT(tester.Scalars("constant"), ElementsAre(Pair(1, 0.1)));
  EXPECT_THAT(tester.Scalars("twice"), ElementsAre(Pair(1, 1.5)));
}

struct CountingTensor {
  bool defined() const { return true; }
  int numel() const { return elements; }
  template <typename T>
  T item() const {
    return ++*reads;
  }

  int* reads = nullptr;
  int elements = 1;
};

TEST(MetricsTest, ATensorIsReadOnlyWhenAHookAsksAndMustBeAScalar) {
  int reads = 0;
  HookTester tester(1, [&](Program& program) {
    program.options.summary_every = {.steps = 10};
    program.loss = [&](Step& step) {
      step.Log("lazy", CountingTensor{&reads, step.number() == 30 ? 2 : 1});
      return 0.0;
    };
  });
  EXPECT_THAT(tester.RunTo(30).status, FailsWith(kInvalidArgument, "'lazy' is no scalar"));
  EXPECT_THAT(tester.Scalars("lazy"), ElementsAre(Pair(1, 1), Pair(10, 2), Pair(20, 3)));
}

TEST(SummaryTest, AHistogramCountsEachFiniteElementOnce) {
  const std::vector<float> values = {0, 1, 1, NAN, 2.5, 4, INFINITY};
  const Histogram histogram = Histogram::Of(values, 4).value();
  EXPECT_THAT(histogram.right_edges, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(histogram.counts, ElementsAre(1, 2, 1, 1));
  EXPECT_EQ(histogram.sum, 8.5);
  EXPECT_THAT(Histogram::Of(std::vector{7, 7})->counts, ElementsAre(2));
  EXPECT_THAT(Histogram::Of(std::vector{-1e308, 1e308}, 2)->counts, ElementsAre(1, 1));
  EXPECT_EQ(Histogram::Of(std::vector<float>())->count, 0);
}

TEST(SummaryTest, WhatIsNoImageIsRefusedBeforeItIsRead) {
  const auto of_shape = [](const Shape& shape) {
    return Image::Of({nullptr, {DType::kU8, shape}});
  };
  EXPECT_THAT(of_shape({3, 28, 28}).status(), FailsWith(kInvalidArgument, "is no image"));
  EXPECT_THAT(of_shape({1 << 20, 1 << 20}).status(), FailsWith(kInvalidArgument, "256 MiB"));
}

TEST(SinksTest, JsonLinesHasOneLineForEachStepAndForgetsLostSteps) {
  const TempDirectory directory;
  const auto path = directory / "deep/metrics.jsonl";
  const auto sink = JsonLinesSink(path);
  ASSERT_OK(sink->Start(0));
  ASSERT_OK(sink->Write(1, {{"a", 0.5}}));
  ASSERT_OK(sink->Write(1, {{"\"b\"", std::string("x\ny")}, {"c", double{NAN}}}));
  ASSERT_OK(sink->Write(2, {{"a", 1.0}}));
  const std::string first = R"({"step":1,"a":0.5,"\"b\"":"x\ny","c":null})"
                            "\n";
  const std::string whole = ReadFile(path);
  EXPECT_EQ(whole, first + "{\"step\":2,\"a\":1.0}\n");

  for (size_t size = 0; size <= whole.size(); ++size) {  // As a kill may leave it.
    WriteFile(path, whole.substr(0, size));
    ASSERT_OK(sink->Start(2));
    ASSERT_OK(sink->Write(2, {{"a", 3.0}}));
    EXPECT_EQ(ReadFile(path), (size < first.size() ? "" : first) + "{\"step\":2,\"a\":3.0}\n");
  }
}

TEST(SinksTest, SomeoneElsesFileIsKeptAndTrainingGoesOnWithAWarning) {
  HookTester tester(2, [](Program& program) {
    program.options.sinks->push_back(JsonLinesSink(program.options.run_dir / "notes"));
  });
  WriteFile(tester.run_dir() / "notes", "mine");
  const RunResult result = tester.RunTo(2);
  EXPECT_OK(result.status);
  EXPECT_THAT(result.log, ElementsAre(HasSubstr("a line at byte 0 that no sink wrote")));
  EXPECT_EQ(ReadFile(tester.run_dir() / "notes"), "mine");
  EXPECT_EQ(tester.Scalars("loss").size(), 2U);
}

TEST(SinksTest, TheTerminalGetsEachStepOnceOverARestart) {
  RecordingLogger terminal;
  HookTester tester(2, [&](Program& program) {
    program.options.sinks = Sinks();
    program.options.hooks = {SummarySaverHook({TerminalSink(terminal)}, {.steps = 2})};
    program.loss = [](Step& step) { return step.job().rank(); };
  });
  ASSERT_OK(tester.CrashAfter(2).status);
  ASSERT_OK(tester.RunTo(4).status);
  EXPECT_THAT(terminal.lines(),
              ElementsAre("step 1: loss = 0.5", "step 2: loss = 0.5", "step 4: loss = 0.5"));
}

TEST(TriggerTest, TimeIsTheChiefsAndFallsDueInTheSameStepOnAllRanks) {
  std::array<std::vector<int64_t>, 3> steps;
  HookTester tester(3, [&](Program& program) {
    program.loss = [](Step& step) {
      step.job().clock().SleepFor(absl::Hours(step.job().rank()));
      return 0.0;
    };
    program.options.hooks = {PeriodicHook("note", {.time = absl::Seconds(3)}, [&](auto& run) {
      steps.at(run.job().rank()).push_back(run.global_step());
    })};
  });
  ASSERT_OK(tester.RunTo(14).status);
  EXPECT_THAT(steps, Each(ElementsAre(5, 9, 13)));
}

TEST(TriggerTest, AnActionThatOutlastsItsPeriodStillLeavesTimeForTraining) {
  HookTester tester(1, [](Program& program) {
    program.options.hooks = {PeriodicHook("slow", {.time = absl::Seconds(3)}, [](auto& run) {
      run.job().clock().SleepFor(absl::Minutes(1));
      run.Log("acted", 1);
    })};
  });
  ASSERT_OK(tester.RunTo(12).status);
  EXPECT_THAT(tester.Scalars("acted"), ElementsAre(Key(4), Key(8), Key(12)));
}

TEST(OwnHookTest, ALambdaFetchesReducesAndLogsOnStepsThatAResumeDoesNotMove) {
  std::atomic<int> computed = 0;
  HookTester tester(2, [&](Program& program) {
    const auto rank = program.scaffold.AddOp("rank", [&](Step& step) {
      ++computed;
      return step.job().rank() + 1;
    });
    const auto add_up = [rank](AfterRunContext& run) {
      run.Log("sum", run.Reduce(run.values()[rank], ReduceOp::kSum).value());
    };
    program.options.hooks = {PeriodicHook("add_up", {.steps = 3}, add_up, {rank})};
  });
  ASSERT_OK(tester.CrashAfter(4).status);
  ASSERT_OK(tester.RunTo(10).status);
  EXPECT_THAT(tester.Scalars("sum"), ElementsAre(Pair(3, 3), Pair(6, 3), Pair(9, 3)));
  EXPECT_EQ(computed, 6);
}

TEST(OwnHookTest, ALambdasErrorNamesIt) {
  HookTester tester(2, [](Program& program) {
    program.options.hooks = {PeriodicHook("mine", {.steps = 2}, [](auto& run) {
      return run.job().rank() == 1 ? absl::InternalError("no good") : absl::OkStatus();
    })};
  });
  EXPECT_THAT(tester.RunTo(9).status, FailsWith(kInternal, "step 2, hook mine::AfterRun: no good"));
}

TEST(OwnHookTest, LoggingWithoutEndIsAnError) {
  struct Echo final : Hook {
    absl::Status AfterLog(AfterLogContext& log) override {
      log.Log("echo", 1);
      return absl::OkStatus();
    }
  };
  HookTester tester(1,
                    [](Program& program) { program.options.hooks = {std::make_shared<Echo>()}; });
  EXPECT_THAT(tester.RunTo(9).status, FailsWith(kInvalidArgument, "'echo' in every AfterLog"));
}

TEST(ChiefOnlyTest, ACollectiveIsAnErrorThatSaysSoEvenOnOneRankAndEvenIfIgnored) {
  for (const int ranks : {1, 3}) {
    HookTester tester(ranks, [](Program& program) {
      program.options.chief_only_hooks = {
          PeriodicHook("alone", {.steps = 2}, [](auto& run) { run.Reduce(1).IgnoreError(); })};
    });
    EXPECT_THAT(tester.RunTo(9).status, FailsWith(kInvalidArgument, "runs on the chief alone"));
  }
}

TEST(ChiefOnlyTest, StoppingOrSavingTogetherBecomesAWish) {
  HookTester tester(3, [](Program& program) {
    program.options.save_every = {};
    program.options.chief_only_hooks = {
        PeriodicHook("save", {.steps = 3}, [](auto& run) { run.SaveTogether(); }),
        PeriodicHook("stop", {.steps = 5}, [](auto& run) { run.StopTogether(); })};
  });
  const RunResult result = tester.RunTo(9);
  EXPECT_OK(result.status);
  EXPECT_EQ(result.step, 6);
  EXPECT_TRUE(std::filesystem::exists(tester.run_dir() / "checkpoints/step-4"));
}

TEST(ChiefOnlyTest, AddingStateIsRefused) {
  HookTester tester(2, [](Program& program) {
    program.options.chief_only_hooks = {EarlyStoppingHook({.metric = "x"})};
  });
  EXPECT_THAT(tester.RunTo(1).status, FailsWith(kInvalidArgument, "cannot add state"));
}

TEST(LearningRateTest, WarmsUpDecaysAndGoesOnAfterARestart) {
  const WarmupAndDecay cosine{.peak = 8,
                              .warmup_steps = 2,
                              .decay = WarmupAndDecay::Decay::kCosine,
                              .last_step = 5,
                              .floor = 4};
  std::vector<double> set;
  HookTester tester(1, [&](Program& program) {
    program.options.hooks = {LearningRateHook(cosine, [&](double rate) { set.push_back(rate); })};
  });
  ASSERT_OK(tester.CrashAfter(3).status);
  ASSERT_OK(tester.RunTo(6).status);
  EXPECT_THAT(set, ElementsAre(4, 8, DoubleEq(7), DoubleEq(5), 4, 4));
  EXPECT_THAT(tester.Scalars("learning_rate"), Contains(Pair(2, 8)));
  EXPECT_EQ((WarmupAndDecay{8, 2, WarmupAndDecay::Decay::kLinear, 6}(3)), 6);
}

}  // namespace
}  // namespace convoy::test
