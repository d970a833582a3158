// torch_loops MODE FOLDER [LOOP] runs every loop, or the one that is named, and writes the numbers
// that it ends with into FOLDER/MODE/. The modes:
//   plain     One process, without convoy.
//   straight  Under mpirun, without a break, and with hooks that must make no difference.
//   killed    Under mpirun: takes each loop past a checkpoint, and then a rank kills itself.
//   resumed   Under mpirun: goes on from those checkpoints.
//
// torch_loops parts FOLDER LAST_STEP trains the programs of parts.h instead.
#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>
#include <optional>

#include "absl/strings/str_cat.h"
#include "convoy/hooks/evaluation.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/hooks/periodic_hook.h"
#include "convoy/input/sampler.h"
#include "tests/adapters/loops/loop.h"
#include "tests/adapters/loops/parts.h"

namespace convoy::test::loops {
namespace {

constexpr int64_t kGlobalBatch = 7;  // The shares of two ranks differ.
constexpr int64_t kRows = 30 * kGlobalBatch;
constexpr int64_t kSavedStep = 3;
constexpr int64_t kKilledStep = 5;
constexpr int64_t kLastStep = 8;

Tensor AllRows() { return torch::arange(kRows * 4, torch::kDouble).square().sin().view({-1, 4}); }

std::unique_ptr<Loop> Build(const MakeLoop& make, uint64_t seed) {
  torch::manual_seed(seed);
  return make();
}

void WriteNumbers(const Loop& loop, const std::filesystem::path& path) {
  std::vector<Tensor> all;
  for (const Learner& learner : loop.learners) {
    for (const auto& tensors : {learner.model->parameters(), learner.model->buffers()}) {
      for (const Tensor& tensor : tensors) all.push_back(tensor.flatten().to(torch::kDouble));
    }
  }
  const Tensor numbers = torch::cat(all);
  create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary)
      .write(static_cast<const char*>(numbers.data_ptr()), static_cast<int64_t>(numbers.nbytes()));
}

class PlainDriver final : public Driver {
 public:
  explicit PlainDriver(Loop& loop) : loop_(loop) {}

  void Train() {
    while (step_++ < kLastStep) {
      loop_.Step(*this);
      loop_.AfterStep(step_);
    }
  }

  bool is_plain() const override { return true; }
  int64_t step() const override { return step_; }
  Tensor NextBatch() override {
    return AllRows().narrow(0, kGlobalBatch * batches_++, kGlobalBatch);
  }
  void SetSamples(int64_t /*count*/) override {}
  void Accumulate(size_t /*learner*/, const Tensor& loss) override { loss.backward(); }
  void Update(size_t learner) override {
    loop_.learners[learner].optimizer->step();
    ZeroGrad(learner);
  }
  void ZeroGrad(size_t learner) override {
    for (const auto& group : loop_.learners[learner].optimizer->param_groups()) {
      for (const Tensor& tensor : group.params()) tensor.mutable_grad().reset();
    }
  }

 private:
  Loop& loop_;
  int64_t step_ = 0;
  int64_t batches_ = 0;
};

class ConvoyDriver final : public Driver {
 public:
  ConvoyDriver(Job& job, std::unique_ptr<Loop> loop, bool shard)
      : loop_(std::move(loop)),
        scaffold_(job),
        sampler_(Sampler::Create(scaffold_, {kRows, kGlobalBatch, 0, /*shuffle=*/false}).value()) {
    for (auto [model, optimizer, options] : loop_->learners) {
      options.model_name = absl::StrCat("model", replicas_.size());
      options.optimizer_name = absl::StrCat("optimizer", replicas_.size());
      options.shard_optimizer = options.overlap_gather = shard;
      replicas_.push_back(DataParallel::Create(scaffold_, *model, *optimizer, options).value());
    }
    loop_->Register(scaffold_);
    train_ = scaffold_.AddTrainOp("train", [this](Step& step) {
      step_ = &step;
      loop_->Step(*this);
    });
  }

  const Loop& loop() const { return *loop_; }

  void Open(const std::filesystem::path& run_dir, Hooks hooks) {
    hooks.push_back(PeriodicHook("after", {.steps = 1}, [this](AfterRunContext& run) {
      loop_->AfterStep(run.global_step());
    }));
    session_.emplace(MonitoredTrainingSession(scaffold_, {.run_dir = run_dir,
                                                          .last_step = kLastStep,
                                                          .save_every = {.steps = kSavedStep},
                                                          .sinks = Sinks(),
                                                          .hooks = std::move(hooks),
                                                          .show_progress = false,
                                                          .name_stragglers = false})
                         .value());
  }

  // Hooks that look at the model as users' do, and draw random numbers meanwhile.
  Hooks Onlookers() {
    const auto draw = scaffold_.AddOp("draw", [] { return torch::rand({3}); });
    const auto score = [this](EvaluationBatch& batch) {
      batch.Log("loss", loop_->Loss(AllRows()));
    };
    const auto sample = [this] {
      torch::multinomial(torch::ones({9}), 4);
      torch::manual_seed(1);
      for (const Tensor& weight : loop_->net->parameters()) {
        if (weight.requires_grad()) weight.sum().backward();
      }
    };
    return {PeriodicHook("sample", {.steps = 1}, [sample](AfterRunContext&) { sample(); }, {draw}),
            EvaluationHook({1, 1, score}, {.steps = 2}),
            ReplicaCheckHook({.steps = loop_->has_equal_replicas ? 1 : 0})};
  }

  int64_t global_step() const { return session_->global_step(); }

  void TrainTo(int64_t step) {
    while (global_step() < step) ThrowIfFailed(session_->Run({.fetches = {train_}}).status());
    if (const auto saver = session_->raw().saver()) ThrowIfFailed(saver->Wait());
  }

  void Close() { ThrowIfFailed(session_->Close()); }

  bool is_plain() const override { return false; }
  int64_t step() const override { return step_->number(); }
  Tensor NextBatch() override {
    return AllRows().index_select(0, TensorOf(sampler_.Batch(*step_)));
  }
  void SetSamples(int64_t count) override { step_->set_samples(static_cast<double>(count)); }
  void Accumulate(size_t learner, const Tensor& loss) override {
    replicas_[learner].Accumulate(loss);
  }
  void Update(size_t learner) override { replicas_[learner].Update(*step_); }
  void ZeroGrad(size_t /*learner*/) override {}

 private:
  std::unique_ptr<Loop> loop_;
  Scaffold scaffold_;
  Sampler sampler_;
  std::vector<DataParallel> replicas_;
  AnyOp train_;
  Step* step_ = nullptr;
  std::optional<RecoverableSession> session_;
};

void RunPlainly(const Loops& loops, const std::filesystem::path& folder) {
  for (const auto& [name, make] : loops) {
    const std::unique_ptr<Loop> loop = Build(make, 0);
    WriteNumbers(*loop, folder / "initial" / name);
    if (!loop->matches_plain) continue;
    PlainDriver(*loop).Train();
    WriteNumbers(*loop, folder / "plain" / name);
  }
}

void RunOnRanks(Job& job, const Loops& loops, const std::string& mode,
                const std::filesystem::path& folder) {
  std::deque<ConvoyDriver> drivers;
  for (const auto& [name, make] : loops) {
    for (const bool shard : {false, true}) {
      // Only the chief's weights count, and in a resume not even those.
      std::unique_ptr<Loop> loop = Build(make, mode == "resumed" ? 99 : job.rank());
      if (shard && !loop->can_shard) continue;
      const std::string label = absl::StrCat(name, shard ? ".sharded" : ".whole");
      if (job.is_chief()) job.log().Info(label);
      ConvoyDriver& driver = drivers.emplace_back(job, std::move(loop), shard);
      const bool is_straight = mode == "straight";
      driver.Open(is_straight ? "" : folder / "runs" / label,
                  is_straight ? driver.Onlookers() : Hooks());
      if (driver.global_step() != (mode == "resumed" ? kSavedStep : 0)) {
        ThrowIfFailed(absl::InternalError(absl::StrCat("It begins at ", driver.global_step())));
      }
      driver.TrainTo(mode == "killed" ? kKilledStep : kLastStep);
      if (mode == "killed") continue;  // Its session stays open.
      driver.Close();
      WriteNumbers(driver.loop(), folder / mode / absl::StrCat(label, ".rank", job.rank()));
    }
  }
  if (mode != "killed") return;
  if (!job.is_chief()) static_cast<void>(std::raise(SIGKILL));
  ThrowIfFailed(job.communicator().Barrier().Wait());
}

int RunLoops(const std::vector<std::string>& arguments) {
  if (arguments.at(1) == "parts") {
    return Main([&](Job& job) { TrainInParts(job, arguments.at(2), std::stoi(arguments.at(3))); });
  }
  Loops loops = LoopsThatAccumulate();
  loops.merge(LoopsWithSeveralLearners());
  loops.merge(LoopsWithState());
  if (arguments.size() > 3) loops = {{arguments[3], loops.at(arguments[3])}};
  if (arguments.at(1) == "plain") {
    RunPlainly(loops, arguments.at(2));
    return 0;
  }
  return Main([&](Job& job) { RunOnRanks(job, loops, arguments.at(1), arguments.at(2)); });
}

}  // namespace
}  // namespace convoy::test::loops

// NOLINTNEXTLINE(bugprone-exception-escape): an abort fails the test, and shows the message.
int main(int argc, char** argv) { return convoy::test::loops::RunLoops({argv, argv + argc}); }
