// What the progress line, the sinks and the straggler warning say about a job with GPUs. The clocks
// are fake, and a kernel is slow because the test lets time pass before it may run.
#include <array>
#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/session_manager/gpu_scalar.h"
#include "convoy/testing/fakes.h"
#include "job/internal/job_services.h"
#include "tests/gpu/stand_in/sensors.h"
#include "tests/gpu/stand_in_fixture.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Key;
using ::testing::Not;
using ::testing::Pair;
using ::testing::StartsWith;

constexpr uint64_t kIdleReason = 0x1;
constexpr uint64_t kPowerCapReason = 0x4;
constexpr uint64_t kHotHardwareReasons = 0x8 | 0x40;

struct LatestScalars final : Sink {
  absl::Status Write(int64_t /*step*/, const Summaries& summaries) override {
    for (const auto& [name, value] : summaries) latest[name] = std::get<double>(value);
    return absl::OkStatus();
  }
  std::map<std::string, double> latest;
};

class GpuPerformanceTest : public StandInFixture {
 protected:
  ~GpuPerformanceTest() override { stand_in::SetNvml({}); }

  // Returns the chief's log. The ranks share `clock_`.
  std::vector<std::string> Run(int ranks, const std::function<absl::Status(Job&)>& body) {
    const auto on_gpu = [&](Job& job) {
      stand_in::ThisThread().first_gpu = first_gpu_;
      ThrowIfFailed(job.ChooseDevice(DeviceChoice::kCuda));
      return body(job);
    };
    const auto results = RunRanks(ranks, on_gpu, {.clock = [&](int /*rank*/) { return clock_; }});
    EXPECT_THAT(results, AllEndWith(IsOk()));
    return results.front().log;
  }

  // Makes three steps, each of which takes 5 seconds and so gets a progress line.
  template <typename Loss>
  std::vector<std::string> TrainWithLoss(int ranks, const Loss& loss) {
    return Run(ranks, [&](Job& job) {
      Scaffold scaffold(job);
      const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
        if (job.is_chief()) clock_->SleepFor(absl::Seconds(5));
        return loss(step);
      });
      return Train(scaffold, train,
                   {.last_step = 3,
                    .summary_every = {.steps = 3},
                    .sinks = sinks_,
                    .on_non_finite = std::nullopt,
                    .name_stragglers = false});
    });
  }
  std::vector<std::string> TrainOn(int ranks) {
    return TrainWithLoss(ranks, [](Step& /*step*/) { return 1.0; });
  }

  // Whether a nanosecond that passes now counts as `phase`.
  bool IsIn(ActivityTracker& activity, Phase phase) {
    const auto index = static_cast<size_t>(phase);
    const absl::Duration before = activity.TimeInPhases().at(index);
    clock_->SleepFor(absl::Nanoseconds(1));
    return activity.TimeInPhases().at(index) > before;
  }

  // In each step, a kernel of rank 1 takes a second. Both hosts wait for their GPUs meanwhile, so
  // nothing but the GPUs tells the ranks apart.
  std::vector<std::string> TrainWithASlowGpu() {
    constexpr int64_t kSteps = 4;
    std::array<std::atomic<ActivityTracker*>, 2> activities{};
    std::atomic<int64_t> hosts_waits = 0;
    std::atomic<int64_t> kernels_done = 0;
    const std::jthread time([&] {
      for (int64_t step = 1; step <= kSteps; ++step) {
        EXPECT_TRUE(WaitUntil([&] {
          return hosts_waits == 2 * step && IsIn(*activities[0], Phase::kCommunication) &&
                 IsIn(*activities[1], Phase::kGpuCompute);
        }));
        clock_->SleepFor(absl::Seconds(1));
        kernels_done = step;
      }
    });
    return Run(2, [&](Job& job) {
      activities.at(job.rank()) = &job.services().activity();
      const Stream stream;
      const GpuVector<float> gradients(stream, {1, 2});
      Scaffold scaffold(job);
      const auto train = scaffold.AddTrainOp("train", [&](Step& step) {
        const int64_t needed = job.is_chief() ? 0 : step.number();
        stand_in::Launch(
            stream.get(), "backward", {}, [] {}, [&, needed] { return kernels_done >= needed; });
        ThrowIfFailed(job.communicator().AllReduce(gradients.view()).Wait());
        const ActivityScope waiting(Activity::kCollectiveWait, kWaitForOwnGpu);
        ++hosts_waits;
        Check(cudaStreamSynchronize(stream.get()));
      });
      return Train(scaffold, train,
                   {.last_step = kSteps,
                    .summary_every = {.steps = kSteps},
                    .sinks = sinks_,
                    .hooks = {StragglerHook({.steps = 2})},
                    .show_progress = false,
                    .name_stragglers = false});
    });
  }

  const std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  const std::shared_ptr<LatestScalars> sink_ = std::make_shared<LatestScalars>();
  Sinks sinks_ = {sink_};
  int first_gpu_ = 0;
};

TEST_F(GpuPerformanceTest, ASlowGpuIsNamedAndTheOthersTimeIsCommunication) {
  EXPECT_THAT(TrainWithASlowGpu(),
              Contains(ContainsRegex("Rank 1 on .* is slow on its GPU: in steps 3 to 4 the others "
                                     "waited 1000 ms a step for it, 100% of the time. Check")));
  EXPECT_THAT(sink_->latest["convoy/step_seconds/compute"], DoubleNear(0.5, 1e-3));
  EXPECT_THAT(sink_->latest["convoy/step_seconds/communication"], DoubleNear(0.5, 1e-3));
}

TEST_F(GpuPerformanceTest, TheWarningSaysThatTheSlowGpuIsThrottled) {
  stand_in::SetNvml({.gpus = {{1, {.celsius = 91, .clock_reasons = kHotHardwareReasons}}}});
  EXPECT_THAT(TrainWithASlowGpu(),
              Contains(ContainsRegex("Rank 1 .* its GPU: .* is throttled by heat, at 91 C")));
}

TEST_F(GpuPerformanceTest, ACollectiveIsCommunicationOnlyOnceTheStreamHasNothingElseToDo) {
  std::atomic<bool> backward_is_done = false;
  std::atomic<bool> peer_has_come = false;
  Run(2, [&](Job& job) {
    const Stream stream;
    const GpuVector<float> bucket(stream, {1, 2});
    const auto launch_until = [&](std::atomic<bool>& flag) {
      stand_in::Launch(stream.get(), "backward", {}, [] {}, [&flag] { return flag.load(); });
    };
    if (!job.is_chief()) launch_until(peer_has_come);
    Work sum = job.communicator().AllReduce(bucket.view());
    if (job.is_chief()) launch_until(backward_is_done);
    ThrowIfFailed(sum.Wait());

    if (job.is_chief()) {
      ActivityTracker& activity = job.services().activity();
      EXPECT_TRUE(WaitUntil([&] { return activity.Observe().waiting; })) << "NCCL is not running.";
      const ActivityScope hidden_by_the_gpu(activity, Activity::kInputWait, "input");
      EXPECT_TRUE(WaitUntil([&] { return IsIn(activity, Phase::kGpuCompute); }));
      backward_is_done = true;
      EXPECT_TRUE(WaitUntil([&] { return IsIn(activity, Phase::kCommunication); }));
      peer_has_come = true;
      EXPECT_TRUE(WaitUntil([&] { return IsIn(activity, Phase::kInput); }));
      const ActivityScope back_pressure(activity, Activity::kCollectiveWait, kWaitForOwnGpu);
      EXPECT_TRUE(IsIn(activity, Phase::kGpuCompute));
    }
    EXPECT_THAT(bucket.Read(), ElementsAre(2, 4));
    return absl::OkStatus();
  });
}

TEST_F(GpuPerformanceTest, EachRanksGpuIsFoundByItsBusAndReported) {
  constexpr uint64_t kGibibyte = uint64_t{1} << 30;
  first_gpu_ = 4;
  stand_in::SetNvml({.gpus = {{4, {99, 20 * kGibibyte, 60, kPowerCapReason}},
                              {5, {std::nullopt, 70 * kGibibyte, 55, kIdleReason}},
                              {6, {75, 30 * kGibibyte, 91, kHotHardwareReasons}}}});
  EXPECT_THAT(TrainOn(3),
              Contains(ContainsRegex("^step 2/3 .* left  rank 2 throttled by heat  .*%  "
                                     "GPUs 75-99% 70.0/80.0 GiB 91 C$")));
  const std::map<std::string, double> expected = {
      {"convoy/gpu_use/rank_0", 0.99},         {"convoy/gpu_use/rank_2", 0.75},
      {"convoy/gpu_celsius/rank_1", 55},       {"convoy/gpu_memory_bytes/rank_1", 70 * kGibibyte},
      {"convoy/gpu_at_power_limit/rank_0", 1}, {"convoy/gpu_throttled/rank_0", 0},
      {"convoy/gpu_throttled/rank_1", 0},      {"convoy/gpu_throttled/rank_2", 1}};
  EXPECT_THAT(sink_->latest, IsSupersetOf(expected));
  EXPECT_THAT(sink_->latest, Not(Contains(Key("convoy/gpu_use/rank_1"))));
  EXPECT_EQ(stand_in::NvmlUsers(), 0);
}

TEST_F(GpuPerformanceTest, NoStepCallsNvml) {
  std::vector<int> calls;
  TrainWithLoss(1, [&](Step& /*step*/) { calls.push_back(stand_in::NvmlCallsOfThisThread()); });
  ASSERT_GT(calls.at(0), 0);
  EXPECT_THAT(calls, ElementsAre(calls[0], calls[0], calls[0]));
}

TEST_F(GpuPerformanceTest, WithoutNvmlTheTrainingGoesOnAndSaysWhy) {
  stand_in::SetNvml({.start_fails = true});
  const std::vector<std::string> log = TrainOn(2);
  EXPECT_THAT(log, Contains(HasSubstr("not shown, since NVML fails with 'Driver Not Loaded'")));
  EXPECT_THAT(log, Contains(::testing::AllOf(StartsWith("step 3/3"), EndsWith("%"))));
  EXPECT_THAT(sink_->latest, Contains(Key("convoy/samples_per_second")));
  EXPECT_THAT(sink_->latest, Not(Contains(Key(StartsWith("convoy/gpu")))));
}

TEST_F(GpuPerformanceTest, TheProgressLineReadsALossOnlyAStepLater) {
  int64_t current_step = 0;
  std::map<int64_t, int64_t> first_read_in;
  sinks_ = {};
  const std::vector<std::string> log = TrainWithLoss(1, [&](Step& step) {
    current_step = step.number();
    return GpuScalar([&, number = step.number()] {
      first_read_in.emplace(number, current_step);
      return static_cast<double>(number);
    });
  });
  EXPECT_THAT(log, IsSupersetOf({StartsWith("step 1/3 (33%)  5.0 s/step"),
                                 StartsWith("step 2/3 (66%)  loss 1.0000"),
                                 StartsWith("step 3/3 (100%)  loss 2.0000")}));
  EXPECT_THAT(first_read_in, IsSupersetOf({Pair(1, 2), Pair(2, 3)}));
}

}  // namespace
}  // namespace convoy::test
