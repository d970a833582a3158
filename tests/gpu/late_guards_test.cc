// On a GPU the guards and the sinks hear of a step only after the next one has been queued. These
// tests make the same run on the host and on the stand-in, and expect the same outcome.
#include <cmath>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "convoy/session_manager/gpu_scalar.h"
#include "tests/gpu/stand_in_fixture.h"

namespace convoy::test {
namespace {

struct Scenario {
  std::optional<OnNonFinite> action = OnNonFinite::kFail;
  GuardOptions guard;
  UpdateRule rule = AdamRule{.learning_rate = 0.1};
  std::optional<LossScaleOptions> loss_scale;
  std::set<int64_t> bad_gradients;  // The batches in which rank 1 has a NaN in the second tensor.
  std::map<int64_t, float> losses;  // Rank 1's loss in some batches. It is otherwise 1.
  bool ends_with_input = false;
  bool saves_by_hand = false;
  bool chief_reads_check = false;
};

struct Outcome {
  std::string status;
  std::vector<std::string> warnings;
  std::vector<float> weights;  // They are left empty after a failure.
  std::set<std::string> checkpoints;
  std::map<std::pair<int64_t, std::string>, double> metrics;
};

// Keeps the metrics that do not depend on the time.
class RecordingSink final : public Sink {
 public:
  explicit RecordingSink(Outcome& outcome) : outcome_(outcome) {}

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    EXPECT_GE(step, last_step_);
    last_step_ = step;
    for (const auto& [name, value] : summaries) {
      if (name == "steps_per_second" || name.starts_with("convoy/")) continue;
      outcome_.metrics[{step, name}] = std::get<double>(value);
    }
    return absl::OkStatus();
  }
  absl::Status Start(int64_t first_step) override {
    last_step_ = first_step;
    return absl::OkStatus();
  }

 private:
  Outcome& outcome_;
  int64_t last_step_ = 0;
};

class LateGuardsTest : public StandInFixture {
 protected:
  static constexpr int64_t kSteps = 9;

  // Returns the outcome on the GPU.
  Outcome ExpectAsOnHost(const Scenario& scenario) {
    const Outcome host = RunScenario(scenario, /*on_gpu=*/false);
    Outcome gpu = RunScenario(scenario, /*on_gpu=*/true);
    EXPECT_EQ(gpu.status, host.status);
    EXPECT_EQ(gpu.warnings, host.warnings);
    EXPECT_EQ(gpu.weights, host.weights);
    EXPECT_EQ(gpu.checkpoints, host.checkpoints);
    EXPECT_EQ(gpu.metrics, host.metrics);
    return gpu;
  }

 private:
  Outcome RunScenario(const Scenario& scenario, bool on_gpu) {
    const std::filesystem::path run_dir = folder_ / "run";
    std::filesystem::remove_all(run_dir);
    Outcome outcome;
    const auto results = RunRanks(2, [&](Job& job) {
      if (on_gpu) ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCuda));
      return TrainRank(job, scenario, run_dir, outcome);
    });
    outcome.status = results.front().status.ToString();
    for (const std::string& line : results.front().log) {
      if (absl::StrContains(line, "diverged") || absl::StrContains(line, "not finite")) {
        outcome.warnings.push_back(line);
      }
    }
    for (const auto& entry : std::filesystem::directory_iterator(run_dir / "checkpoints")) {
      outcome.checkpoints.insert(entry.path().filename());
    }
    return outcome;
  }

  // The gradients are small whole numbers, so that no sum depends on its order.
  static absl::Status TrainRank(Job& job, const Scenario& scenario,
                                const std::filesystem::path& run_dir, Outcome& outcome) {
    constexpr size_t kEach = 50;
    const Stream stream;
    // The weights and the gradients of two tensors each, and the loss.
    std::vector<float> host((4 * kEach) + 1, 1);
    const GpuVector gpu(stream, host);
    const auto view = [&](size_t first, size_t count) {
      return job.gpu() ? gpu.view(first, count) : TensorView(std::span(host).subspan(first, count));
    };
    Scaffold scaffold(job);
    auto optimizer =
        ShardedOptimizer::Create(
            scaffold,
            {{"a", view(0, kEach), view(2 * kEach, kEach)},
             {"b", view(kEach, kEach), view(3 * kEach, kEach)}},
            {.rule = scenario.rule, .max_gradient_norm = 1000, .loss_scale = scenario.loss_scale})
            .value();
    int64_t batch = 0;
    scaffold.AddVariable("batch", batch);
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      batch += 1 + step.batches_to_skip();
      if (scenario.ends_with_input && batch > kSteps && !job.is_chief())
        ThrowIfFailed(EndOfInput());
      const double scale = GpuScalar(job, optimizer.loss_scale()).ReadScalar();
      const std::span made = std::span(host).subspan(2 * kEach);
      for (size_t i = 0; i < made.size(); ++i) {
        made[i] = static_cast<float>(scale * static_cast<double>(((i + batch) % 7) + job.rank()));
      }
      made.back() =
          !job.is_chief() && scenario.losses.contains(batch) ? scenario.losses.at(batch) : 1;
      if (!job.is_chief() && scenario.bad_gradients.contains(batch)) made[kEach + 40] = NAN;
      Check(cudaMemcpyAsync(gpu.data() + (2 * kEach), made.data(), made.size_bytes(),
                            cudaMemcpyDefault, stream.get()));
      optimizer.Update(step);
      if (scenario.chief_reads_check && job.is_chief()) {
        EXPECT_EQ(step.gradients_finite(), !scenario.bad_gradients.contains(batch));
      }
      return GpuScalar(job, view(4 * kEach, 1));
    });

    TrainingOptions options{.run_dir = run_dir,
                            .last_step = scenario.ends_with_input ? 100 : kSteps,
                            .save_every = {.steps = 4},
                            .summary_every = {.steps = 1},
                            .sinks = Sinks{std::make_shared<RecordingSink>(outcome)},
                            .on_non_finite = scenario.action,
                            .guard = scenario.guard};
    options.recovery.backoff = absl::ZeroDuration();
    auto session = MonitoredTrainingSession(scaffold, options).value();
    while (!session.ShouldStop()) {
      if (session.Run(train).ok() && scenario.saves_by_hand) {
        session.raw().saver()->Save(session.global_step()).IgnoreError();
      }
    }
    absl::Status closed = session.Close();
    if (closed.ok() && job.is_chief()) {
      outcome.weights = job.gpu() ? gpu.Read() : host;
      outcome.weights.resize(2 * kEach);
    }
    return closed;
  }
};

TEST_F(LateGuardsTest, AGoodRunLogsEveryStep) {
  const Outcome outcome = ExpectAsOnHost({});
  EXPECT_EQ(outcome.status, "OK");
  EXPECT_EQ(outcome.metrics.size(), 2 * kSteps);
}

// These are an ordinary step, one that is saved, and the last.
TEST_F(LateGuardsTest, AFailureNamesTheBadStepAndNeverSavesIt) {
  for (const int64_t bad : {3, 4, 9}) {
    const Outcome outcome = ExpectAsOnHost({.bad_gradients = {bad}});
    EXPECT_THAT(outcome.status, ::testing::HasSubstr(absl::StrCat("diverged in step ", bad)));
    EXPECT_THAT(outcome.status, ::testing::HasSubstr("that of 'b'"));
    EXPECT_FALSE(outcome.checkpoints.contains(absl::StrCat("step-", bad)));
  }
}

TEST_F(LateGuardsTest, ABadLossIsNotSavedByTheProgramsOwnSaveEither) {
  const Outcome outcome = ExpectAsOnHost({.losses = {{3, INFINITY}}, .saves_by_hand = true});
  EXPECT_THAT(outcome.status, ::testing::HasSubstr("step 3: the loss is infinite on rank 1"));
  EXPECT_FALSE(outcome.checkpoints.contains("step-3"));
}

// The first update is special for both rules, and Adam's depend on how many came before.
TEST_F(LateGuardsTest, SkippedUpdatesAreNotCounted) {
  for (const UpdateRule& rule :
       {UpdateRule(AdamRule()), UpdateRule(SgdRule{.momentum = 0.9, .dampening = 0.5})}) {
    const Outcome outcome =
        ExpectAsOnHost({.action = OnNonFinite::kSkip, .rule = rule, .bad_gradients = {1, 2, 4, 6}});
    EXPECT_EQ(outcome.warnings.size(), 4);
    EXPECT_FALSE(outcome.metrics.contains({6, "gradient_norm"}));
  }
}

TEST_F(LateGuardsTest, ARankThatReadsTheCheckEarlyStaysInStepWithTheOthers) {
  const Scenario scenario{
      .action = OnNonFinite::kSkip, .bad_gradients = {3}, .chief_reads_check = true};
  EXPECT_EQ(ExpectAsOnHost(scenario).status, "OK");
}

TEST_F(LateGuardsTest, AStopLeavesTheWeightsOfTheStepBefore) {
  const Outcome outcome = ExpectAsOnHost({.action = OnNonFinite::kStop, .bad_gradients = {6}});
  EXPECT_EQ(outcome.status, "OK");
  EXPECT_THAT(outcome.checkpoints, ::testing::ElementsAre("step-0", "step-4"));
}

TEST_F(LateGuardsTest, RollbacksSkipTheSameBatchesEvenAtTheEnd) {
  for (const bool ends_with_input : {false, true}) {
    const Outcome outcome = ExpectAsOnHost({.action = OnNonFinite::kRollBack,
                                            .bad_gradients = {6, ends_with_input ? 9 : 10},
                                            .ends_with_input = ends_with_input});
    EXPECT_EQ(outcome.status, "OK");
    EXPECT_EQ(outcome.warnings.size(), 2);
  }
}

TEST_F(LateGuardsTest, ASpikeIsRolledBack) {
  const Outcome outcome = ExpectAsOnHost({.action = OnNonFinite::kRollBack,
                                          .guard = {.spike_deviations = 10, .spike_window = 3},
                                          .losses = {{7, 100}}});
  EXPECT_THAT(outcome.warnings, ::testing::ElementsAre(::testing::HasSubstr("steps 6 to 7")));
}

TEST_F(LateGuardsTest, WithoutAGuardASkipIsAWarning) {
  const Outcome outcome = ExpectAsOnHost({.action = std::nullopt, .bad_gradients = {5}});
  EXPECT_THAT(outcome.warnings, ::testing::ElementsAre(::testing::HasSubstr("of step 5 are not")));
}

TEST_F(LateGuardsTest, AnOverflowLowersTheLossScaleUntilThatIsOne) {
  const LossScaleOptions scale{.initial = 4, .growth_interval = 3};
  const Outcome outcome = ExpectAsOnHost({.loss_scale = scale, .bad_gradients = {2, 3}});
  EXPECT_EQ(outcome.status, "OK");
  std::vector<double> scales;
  for (int64_t step = 1; step <= kSteps; ++step) {
    scales.push_back(outcome.metrics.at({step, "loss_scale"}));
  }
  EXPECT_THAT(scales, ::testing::ElementsAre(4, 4, 2, 1, 1, 1, 2, 2, 2));
  EXPECT_EQ(outcome.weights,
            ExpectAsOnHost({.action = OnNonFinite::kSkip, .bad_gradients = {2, 3}}).weights);
  EXPECT_THAT(ExpectAsOnHost({.loss_scale = scale, .bad_gradients = {2, 3, 4}}).status,
              ::testing::HasSubstr("diverged in step 4"));
}

}  // namespace
}  // namespace convoy::test
