// What a resume does when the program has changed its optimizer since the checkpoint.
#include <ATen/Functions.h>
#include <torch/optim.h>

#include <functional>
#include <optional>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/fakes.h"
#include "convoy/testing/ranks.h"
#include "convoy/testing/temp_directory.h"
#include "convoy/torch/data_parallel.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using torch::optim::SGDOptions;

// One start of a program with the weights "a" and "b", whose learning rates halve in every step.
class Start {
 public:
  explicit Start(const TempDirectory& run) : run_dir_(run.path()) {}

  template <typename Optimizer, typename Options>
  Optimizer& Use(const std::vector<std::pair<std::vector<at::Tensor>, Options>>& groups,
                 const DataParallelOptions& options = {}) {
    std::vector<torch::optim::OptimizerParamGroup> made;
    made.reserve(groups.size());
    for (const auto& [tensors, own] : groups)
      made.emplace_back(tensors, std::make_unique<Options>(own));
    auto optimizer = std::make_shared<Optimizer>(made, groups.front().second);
    optimizer_ = optimizer;
    replica_ = DataParallel::Create(scaffold_, {{{"a", a}, {"b", b}}}, *optimizer, options).value();
    return *optimizer;
  }

  void UseSgd(const std::vector<std::pair<std::vector<at::Tensor>, SGDOptions>>& groups,
              const DataParallelOptions& options = {}) {
    Use<torch::optim::SGD>(groups, options);
  }

  absl::Status TrainTo(int64_t step) {
    return Train(scaffold_, train_, {.run_dir = run_dir_, .last_step = step, .sinks = Sinks()});
  }

  SGDOptions& group(size_t index) const {
    return dynamic_cast<SGDOptions&>(optimizer_->param_groups().at(index).options());
  }
  std::vector<std::string> log() const { return log_->lines(); }

  const at::Tensor a = at::ones({1}).requires_grad_();
  const at::Tensor b = at::ones({1}).requires_grad_();

 private:
  const std::filesystem::path run_dir_;
  const std::shared_ptr<RecordingLogger> log_ = std::make_shared<RecordingLogger>();
  Job job_ = MakeSoloJob({.logger = log_});
  std::shared_ptr<torch::optim::Optimizer> optimizer_;
  Scaffold scaffold_{job_};
  std::optional<DataParallel> replica_;
  const AnyOp train_ = scaffold_.AddTrainOp("train", [this](Step& step) {
    (a + b).sum().backward();
    replica_->Update(step);
    for (auto& each : optimizer_->param_groups())
      each.options().set_lr(each.options().get_lr() / 2);
  });
};

// Its run has made two steps, with a group for each weight.
class ChangedProgramTest : public ::testing::Test {
 protected:
  ChangedProgramTest() {
    Start first(run_);
    first.UseSgd({{{first.a}, SGDOptions(1).momentum(0.9)}, {{first.b}, SGDOptions(8)}});
    EXPECT_OK(first.TrainTo(2));
  }

  TempDirectory run_;
  Start next_{run_};
};

TEST_F(ChangedProgramTest, AChangedOptionWinsAndIsLoggedAndTheOthersKeepTheirSchedule) {
  next_.UseSgd(
      {{{next_.a}, SGDOptions(1).momentum(0.5).weight_decay(0.1)}, {{next_.b}, SGDOptions(4)}});
  ASSERT_OK(next_.TrainTo(3));
  EXPECT_EQ(next_.group(0).lr(), 1.0 / 8);
  EXPECT_EQ(next_.group(0).momentum(), 0.5);
  EXPECT_EQ(next_.group(0).weight_decay(), 0.1);
  EXPECT_EQ(next_.group(1).lr(), 4.0 / 2);
  EXPECT_THAT(next_.log(), Contains(HasSubstr("which the program gives")).Times(3));
  EXPECT_THAT(next_.log(),
              Contains(HasSubstr("Group 0 of 'optimizer' goes on with momentum = 0.5")));

  Start again(run_);  // The change is made once, and not at every restart.
  again.UseSgd(
      {{{again.a}, SGDOptions(1).momentum(0.5).weight_decay(0.1)}, {{again.b}, SGDOptions(4)}});
  ASSERT_OK(again.TrainTo(3));
  EXPECT_EQ(again.group(1).lr(), 4.0 / 2);
  EXPECT_THAT(again.log(), Contains(HasSubstr("has changed")).Times(0));
}

TEST_F(ChangedProgramTest, GroupsAreKnownByTheirParametersAndNotByTheirPlace) {
  next_.UseSgd({{{next_.b}, SGDOptions(8)}, {{next_.a}, SGDOptions(1).momentum(0.9)}});
  ASSERT_OK(next_.TrainTo(2));
  EXPECT_EQ(next_.group(0).lr(), 8.0 / 4);
  EXPECT_EQ(next_.group(1).lr(), 1.0 / 4);
  EXPECT_EQ(next_.group(1).momentum(), 0.9);
}

TEST_F(ChangedProgramTest, GroupsWhoseRatesDifferAreMergedOnlyUnderANewRate) {
  next_.UseSgd({{{next_.a, next_.b}, SGDOptions(1)}});
  EXPECT_THAT(next_.TrainTo(2), FailsWith(absl::StatusCode::kFailedPrecondition, "groups 0 and 1"));
  Start other(run_);
  other.UseSgd({{{other.a, other.b}, SGDOptions(3)}});
  ASSERT_OK(other.TrainTo(2));
  EXPECT_EQ(other.group(0).lr(), 3);
}

TEST_F(ChangedProgramTest, RestoreLearningRateDecidesIfItIsSet) {
  for (const bool restores : {false, true}) {
    Start start(run_);
    start.UseSgd({{{start.a}, SGDOptions(1)}, {{start.b}, SGDOptions(4)}},
                 {.restore_learning_rate = restores});
    ASSERT_OK(start.TrainTo(2));
    EXPECT_EQ(start.group(0).lr(), restores ? 1.0 / 4 : 1);
    EXPECT_EQ(start.group(1).lr(), restores ? 8.0 / 4 : 4);
  }
}

TEST_F(ChangedProgramTest, AnotherKindOfOptimizerDoesNotFit) {
  using torch::optim::AdamOptions;
  next_.Use<torch::optim::Adam, AdamOptions>(
      {{{next_.a}, AdamOptions()}, {{next_.b}, AdamOptions()}});
  EXPECT_THAT(next_.TrainTo(3),
              FailsWith(absl::StatusCode::kFailedPrecondition, "optimizer/adam/0/lr"));
}

TEST_F(ChangedProgramTest, ASubclassMustListItsStateAndMayThenTakeOverAStockRun) {
  struct Subclass final : torch::optim::SGD {
    using SGD::SGD;
  };
  const auto use = [](Start& start, const DataParallelOptions& options) {
    start.Use<Subclass, SGDOptions>(
        {{{start.a}, SGDOptions(1).momentum(0.9)}, {{start.b}, SGDOptions(8)}}, options);
  };
  Start refused(run_);
  EXPECT_THAT([&] { use(refused, {}); },
              ::testing::ThrowsMessage<absl::BadStatusOrAccess>(HasSubstr("convoy::StateOf")));
  int count = 5;
  use(next_, {.optimizer_state = StateOf({{"count", count}})});
  ASSERT_OK(next_.TrainTo(3));
  EXPECT_FLOAT_EQ(next_.a.item<float>(), 1 - 1 - (1.9F / 2) - (2.71F / 4));
}

TEST(ChangedOptionsTest, AnOptionThatNeedsMoreStateCanBeTurnedOn) {
  using torch::optim::AdamWOptions;
  using torch::optim::RMSpropOptions;
  const TempDirectory adamw_run;
  const TempDirectory rmsprop_run;
  for (const bool on : {false, true}) {
    Start adamw(adamw_run);
    adamw.Use<torch::optim::AdamW, AdamWOptions>({{{adamw.a}, AdamWOptions().amsgrad(on)}});
    EXPECT_OK(adamw.TrainTo(on ? 2 : 1));
    Start rmsprop(rmsprop_run);
    rmsprop.Use<torch::optim::RMSprop, RMSpropOptions>(
        {{{rmsprop.a}, RMSpropOptions().centered(on).momentum(on ? 0.5 : 0)}});
    EXPECT_OK(rmsprop.TrainTo(on ? 2 : 1));
  }
}

// The program trains "a" alone, then thaws "b" and lowers the rate, and trains on. Wherever it is
// stopped and started again from its first line, it ends alike.
TEST(ChangedOptionsTest, AChangeBetweenTwoTrainingsHoldsFromThenOn) {
  const auto run_to = [](const TempDirectory& run, int64_t last_step) {
    Start start(run);
    start.b.requires_grad_(false);
    start.UseSgd({{{start.a, start.b}, SGDOptions(8)}});
    EXPECT_OK(start.TrainTo(std::min<int64_t>(last_step, 2)));
    start.b.requires_grad_(true);
    start.group(0).lr(1);
    if (last_step > 2) {
      EXPECT_OK(start.TrainTo(last_step));
    }
    return std::pair(start.a.item<float>(), start.b.item<float>());
  };
  for (const int64_t stop : {1, 2, 3, 4}) {
    const TempDirectory run;
    run_to(run, stop);
    EXPECT_EQ(run_to(run, 4), std::pair(1 - 8 - 4 - 1.5F, 1 - 1.5F)) << stop;
  }
}

// Runs a program from its first line: two steps at the rate 8, `edit`, and then on to `last_step`.
// Each step halves the rate. Returns the rate and the weight decay at the end.
std::pair<double, double> RunTwoTrainings(const TempDirectory& run, int64_t last_step,
                                          const std::function<void(SGDOptions&)>& edit) {
  Start start(run);
  start.UseSgd({{{start.a, start.b}, SGDOptions(8)}});
  EXPECT_OK(start.TrainTo(2));
  edit(start.group(0));
  EXPECT_OK(start.TrainTo(last_step));
  return {start.group(0).lr(), start.group(0).weight_decay()};
}

// The first training ends at the rate 2.
TEST(ChangedOptionsTest, AChangeBetweenTwoTrainingsThatTheUserHasRewrittenOrAddedWinsOnce) {
  using Edit = std::function<void(SGDOptions&)>;
  const std::vector<std::pair<Edit, Edit>> rewrites = {
      {[](SGDOptions& o) { o.lr(1); }, [](SGDOptions& o) { o.lr(0.25).weight_decay(0.5); }},
      {[](SGDOptions& o) { o.lr(o.lr() * 3); },
       [](SGDOptions& o) { o.lr(o.lr() / 8).weight_decay(0.5); }},
      {[](SGDOptions& /*o*/) {}, [](SGDOptions& o) { o.lr(0.25).weight_decay(0.5); }}};
  for (const auto& [first, rewritten] : rewrites) {
    const TempDirectory run;
    RunTwoTrainings(run, 3, first);
    EXPECT_EQ(RunTwoTrainings(run, 4, rewritten), std::pair(0.125, 0.5));
    EXPECT_EQ(RunTwoTrainings(run, 5, rewritten), std::pair(0.0625, 0.5));
  }
}

TEST(ChangedOptionsTest, AnUnchangedProgramResumesExactlyWhateverItDoesBetweenTwoTrainings) {
  const std::vector<std::function<void(SGDOptions&)>> edits = {
      [](SGDOptions& o) { o.lr(o.lr() * 3); },
      [](SGDOptions& o) { o.lr(std::max(o.lr() / 4, 0.375)); }, [](SGDOptions& o) { o.lr(2); },
      [](SGDOptions& /*o*/) {}};
  for (const auto& edit : edits) {
    const TempDirectory straight;
    const TempDirectory stopped;
    for (const int64_t stop : {2, 3, 4}) RunTwoTrainings(stopped, stop, edit);
    EXPECT_EQ(RunTwoTrainings(stopped, 5, edit), RunTwoTrainings(straight, 5, edit));
  }
}

TEST(ChangedOptionsTest, AProgramThatSkipsItsFirstTrainingGoesOnWithTheSavedRate) {
  const TempDirectory run;
  RunTwoTrainings(run, 3, [](SGDOptions& options) { options.lr(1); });
  Start start(run);
  start.UseSgd({{{start.a, start.b}, SGDOptions(8)}});
  ASSERT_OK(start.TrainTo(4));
  EXPECT_EQ(start.group(0).lr(), 0.25);
}

}  // namespace
}  // namespace convoy::test
