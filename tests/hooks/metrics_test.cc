// Metrics, summaries, sinks, triggers, and what a hook of one's own can do.
#include <array>
#include <atomic>
#include <cmath>
#include <vector>

#include "absl/strings/str_join.h"
#include "convoy/hooks/learning_rate.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/hook_tester.h"
#include "convoy/testing/ranks.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using enum absl::StatusCode;
using ::testing::Contains;
using ::testing::DoubleEq;
using ::testing::Each;
using ::testing::ElementsAre;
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

// As a value on a GPU, whose every read makes the host wait.
struct DeviceValue {
  double ReadScalar() const {
    reads->push_back(step);
    return 1;
  }

  std::vector<int64_t>* reads = nullptr;
  int64_t step = 0;
};

struct Reads {
  std::vector<int64_t> of_loss;
  std::vector<int64_t> of_metric;
};

// By rank, the steps whose values were read. Steps take half a second, and there is no terminal.
std::array<Reads, 2> ReadsIn25Steps(TrainingOptions options) {
  const TempDirectory run_dir;
  options.run_dir = run_dir.path();
  options.last_step = 25;
  options.summary_every = {.steps = 10};
  std::array<Reads, 2> reads;
  const auto train = [&](Job& job) {
    Scaffold scaffold(job);
    Reads& own = reads.at(job.rank());
    const auto op = scaffold.AddTrainOp("loss", [&](Step& step) {
      job.clock().SleepFor(absl::Milliseconds(500));
      step.Log("metric", DeviceValue{&own.of_metric, step.number()});
      return DeviceValue{&own.of_loss, step.number()};
    });
    auto session = MonitoredTrainingSession(scaffold, options).value();
    while (!session.ShouldStop()) session.Run(op).IgnoreError();
    return session.Close();
  };
  const RanksOptions fake{.clock = [](int) { return std::make_shared<FakeClock>(); }};
  EXPECT_OK(RunRanks(2, train, fake)[0].status);
  return reads;
}

TEST(MetricsTest, WithoutTheGuardAValueIsReadOnlyForALineASinkOrASave) {
  const auto reads =
      ReadsIn25Steps({.keep_best = KeepBest{.metric = "other", .every = {.steps = 1}},
                      .on_non_finite = std::nullopt});
  // The progress line is written in steps 1, 11, 21 and 25.
  EXPECT_THAT(reads[0].of_loss, ElementsAre(1, 1, 10, 11, 20, 21, 25, 25));
  EXPECT_THAT(reads[1].of_loss, ElementsAre(1, 10, 20, 25));
  for (const Reads& rank : reads) EXPECT_THAT(rank.of_metric, ElementsAre(1, 10, 20));
}

TEST(MetricsTest, TheGuardReadsTheLossOnceInEachStepAndNothingElse) {
  const Reads worker = ReadsIn25Steps({.sinks = Sinks()})[1];
  EXPECT_EQ(worker.of_loss.size(), 25U);
  EXPECT_EQ(worker.of_metric.size(), 0U);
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

TEST(SummaryTest, ATensorOnAGpuIsRefusedBeforeItIsRead) {
  const ConstTensorView on_gpu(nullptr, {DType::kF32, {2, 2}}, OnGpu{});
  EXPECT_THAT(Histogram::Of(on_gpu).status(), FailsWith(kInvalidArgument, "is on a GPU"));
  EXPECT_THAT(Image::Of(on_gpu).status(), FailsWith(kInvalidArgument, "is on a GPU"));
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
    std::string kept;  // The first line, up to the last value that is known to be whole.
    for (const size_t end : {first.find(",\"\\"), first.find(",\"c"), first.find('}')}) {
      if (size > end) kept = first.substr(0, end) + "}\n";
    }
    EXPECT_EQ(ReadFile(path), kept + "{\"step\":2,\"a\":3.0}\n");
  }
}

TEST(SinksTest, BothFileSinksTellWhatTheyHoldAndForgetLostSteps) {
  const TempDirectory directory;
  for (const auto& sink :
       {JsonLinesSink(directory / "a/m.jsonl"), TensorBoardSink(directory / "b")}) {
    const auto last_up_to = [&](int64_t step) {
      const Sink::Held held = sink->LastUpTo(step).value();
      return absl::StrCat(held.step.value_or(-1), " ", absl::StrJoin(held.names, " "));
    };
    EXPECT_EQ(last_up_to(9), "-1 ");
    ASSERT_OK(sink->Start(0));
    for (const int64_t step : {1, 3, 5}) ASSERT_OK(sink->Write(step, {{"a", 1.0}}));
    EXPECT_EQ(last_up_to(9), "5 a");
    EXPECT_EQ(last_up_to(2), "1 a");
    ASSERT_OK(sink->Start(4));
    EXPECT_EQ(last_up_to(9), "3 a");
    ASSERT_OK(sink->Write(3, {{"b", 2.0}}));
    EXPECT_EQ(last_up_to(9), "3 a b");
  }
  EXPECT_EQ(ReadFile(directory / "a/m.jsonl"),
            "{\"step\":1,\"a\":1.0}\n{\"step\":3,\"a\":1.0,\"b\":2.0}\n");
}

TEST(SinksTest, AnEventThatAKillCutShortIsNotHeld) {
  const TempDirectory directory;
  const auto sink = TensorBoardSink(directory.path());
  ASSERT_OK(sink->Start(0));
  ASSERT_OK(sink->Write(1, {{"a", 1.0}}));
  const auto path = std::filesystem::directory_iterator(directory.path())->path();
  const size_t first_step_size = ReadFile(path).size();
  ASSERT_OK(sink->Write(2, {{"a", 1.0}}));
  const std::string whole = ReadFile(path);
  for (size_t size = first_step_size; size <= whole.size(); ++size) {
    WriteFile(path, whole.substr(0, size));
    EXPECT_EQ(sink->LastUpTo(9)->step, size == whole.size() ? 2 : 1);
  }
}

TEST(SinksTest, TheTerminalGetsEachStepOnceOverARestart) {
  RecordingLogger terminal;
  HookTester tester(2, [&](Program& program) {
    program.options.save_every = {.steps = 2};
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
  EXPECT_THAT(steps, Each(ElementsAre(5, 8, 11, 14)));
}

TEST(TriggerTest, APeriodInSecondsFallsDueInTheSameStepsWhereverTheRunIsInterrupted) {
  for (const int ranks : {1, 2}) {
    const auto set_up = [](Program& program) {
      program.options.save_every = {.steps = 2};
      program.options.hooks = {PeriodicHook("note", {.time = absl::Milliseconds(3500)},
                                            [](auto& run) { run.Log("due", 1); })};
    };
    for (int64_t interrupted = 1; interrupted <= 7; ++interrupted) {
      HookTester tester(ranks, set_up);
      ASSERT_OK(tester.RunTo(interrupted).status);
      ASSERT_OK(tester.CrashAfter(interrupted + 3).status);
      ASSERT_OK(tester.RunTo(13).status);
      EXPECT_THAT(tester.Scalars("due"),
                  ElementsAre(Key(4 + ranks), Key(7 + ranks), Key(11 + ranks)))
          << "Interrupted after " << interrupted;
    }
  }
}

TEST(TriggerTest, AnActionThatOutlastsItsPeriodStillLeavesTimeForTraining) {
  HookTester tester(1, [](Program& program) {
    program.options.hooks = {PeriodicHook("slow", {.time = absl::Seconds(3)}, [](auto& run) {
      run.job().clock().SleepFor(absl::Minutes(1));
      run.Log("acted", 1);
    })};
  });
  ASSERT_OK(tester.RunTo(12).status);
  EXPECT_THAT(tester.Scalars("acted"), ElementsAre(Key(4), Key(7), Key(10)));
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
  EXPECT_EQ(computed, 8);  // The crash has cost step 3.
}

TEST(OwnHookTest, ALambdasErrorNamesIt) {
  HookTester tester(2, [](Program& program) {
    program.options.hooks = {PeriodicHook("mine", {.steps = 2}, [](auto& run) {
      return run.job().rank() == 1 ? absl::InternalError("no good") : absl::OkStatus();
    })};
  });
  EXPECT_THAT(tester.RunTo(9).status, FailsWith(kInternal, "step 2, hook mine::AfterRun: no good"));
}

TEST(OwnHookTest, WhatItChangesOrLogsInSaveStepBelongsToThatStepsCheckpoint) {
  struct Counter final : Hook {
    absl::Status Begin(Scaffold& scaffold) override {
      scaffold.AddVariable("count", count);
      return absl::OkStatus();
    }
    absl::Status SaveStep(HookContext& context) override {
      context.Log("count", ++count);
      return absl::OkStatus();
    }
    double count = 0;
  };
  HookTester tester(2, [](Program& p) { p.options.hooks = {std::make_shared<Counter>()}; });
  ASSERT_OK(tester.CrashAfter(12).status);
  ASSERT_OK(tester.RunTo(12).status);
  EXPECT_THAT(tester.Scalars("count"), Contains(Pair(12, 12)));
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

TEST(LearningRateTest, WarmsUpDecaysAndGoesOnAfterARestart) {
  const WarmupAndDecay cosine{.peak = 8,
                              .warmup_steps = 2,
                              .decay = WarmupAndDecay::Decay::kCosine,
                              .last_step = 5,
                              .floor = 4};
  std::vector<double> set;
  HookTester tester(1, [&](Program& program) {
    program.options.save_every = {.steps = 3};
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
