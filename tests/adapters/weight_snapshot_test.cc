#include "convoy/torch/weight_snapshot.h"

#include <torch/nn/module.h>

#include <atomic>
#include <vector>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/tensors.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::ElementsAre;

// Each of its numbers is the count of its steps.
struct Model : torch::nn::Module {
  explicit Model(int64_t size = 1000)
      : weight(register_parameter("weight", at::zeros({size}))),
        count(register_buffer("count", at::zeros({}))) {}

  void Step() const {
    weight.detach().add_(1);
    count.add_(1);
  }
  bool IsAt(int64_t step) const {
    return weight.eq(step).all().item<bool>() && count.item<int64_t>() == step;
  }

  at::Tensor weight;
  at::Tensor count;
};

// Returns the step of the first weights that an actor saw, and then of those in each step.
std::vector<int64_t> Learn(const TempDirectory& run_dir, int64_t last_step, Every every) {
  Job job =
      MakeSoloJob({.default_run_dir = run_dir.path(), .clock = std::make_shared<FakeClock>()});
  Model model;
  Model actors_model;
  Scaffold scaffold(job);
  const auto snapshot = WeightSnapshot::Create(scaffold, model, every).value();
  scaffold.AddVariable("weight", ViewOf(model.weight));
  scaffold.AddVariable("count", ViewOf(model.count));

  std::atomic<int64_t> seen = -1;
  std::vector<int64_t> steps(1);
  const auto act = [&](ThreadContext& thread) {
    while (!thread.WaitForStop(absl::Microseconds(100))) {
      const int64_t step = snapshot.CopyInto(actors_model).value();
      if (!actors_model.IsAt(step))
        return absl::InternalError("The weights are not of their step.");
      if (seen < 0) steps.front() = step;
      seen = step;
    }
    return absl::OkStatus();
  };
  const auto train = scaffold.AddTrainOp("learn", [&] {
    model.Step();
    job.clock().SleepFor(absl::Seconds(1));
    EXPECT_TRUE(WaitUntil([&] { return seen == snapshot.step(); }));
    steps.push_back(seen);
  });
  EXPECT_OK(
      Train(scaffold, train, {.last_step = last_step, .hooks = {ThreadsHook("actor", 1, act)}}));
  return steps;
}

TEST(WeightSnapshotTest, AnActorSeesWholeStepsAndAfterAResumeTheRestoredOne) {
  const TempDirectory run_dir;
  EXPECT_THAT(Learn(run_dir, 5, {.steps = 2}), ElementsAre(0, 0, 0, 2, 2, 4));
  EXPECT_THAT(Learn(run_dir, 8, {.steps = 2}), ElementsAre(5, 5, 6, 6));
  EXPECT_THAT(Learn(run_dir, 13, {.time = absl::Seconds(3)}), ElementsAre(8, 8, 9, 9, 9, 12));
}

TEST(WeightSnapshotTest, RefusesAnotherKindOfModelAndANegativePeriod) {
  Job job = MakeSoloJob();
  Scaffold scaffold(job);
  const Model model(3);
  Model other(4);
  EXPECT_THAT(WeightSnapshot::Create(scaffold, model)->CopyInto(other).status(),
              FailsWith(absl::StatusCode::kInvalidArgument,
                        "'weight' [3] where the model has 'weight' [4]"));
  EXPECT_THAT(WeightSnapshot::Create(scaffold, model, {.steps = -1}).status(),
              FailsWith(absl::StatusCode::kInvalidArgument, "period is negative"));
}

}  // namespace
}  // namespace convoy::test
