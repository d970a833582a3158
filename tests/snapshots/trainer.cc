// A trainer with a sharded optimizer that takes snapshots, and fails, in the steps that a test
// names. Its result does not depend on the number of ranks. Its arguments are NAME=VALUE:
//   run_dir, steps, save_every; gpu=1, with which the guards act a step late;
//   pause=P,...: step P lasts until a snapshot is due, so that step P or P+1 gets one, and step P+3
//     begins once that counts. With unsure=1 step P only lasts long enough for a first snapshot;
//   later_pause, which replaces pause after the first attempt;
//   faults=KIND@STEP,...: the fault of each attempt, which strikes the last rank. See Strike;
//   nan=BATCH, whose loss is NaN, and with nan_once=1 only in the first attempt;
//   guard=rollback or off; block=STEP, where a hook finds the state bad in the first attempt;
//   spike=BATCH, whose loss is huge; diverge=STEP, where the replicas part in the first attempt;
//   ask=1, to request a save in the step of each snapshot; best=STEP, which has the best metric;
//   spy=1, to print the calls of a listener and a sink; export=DIR, for a second Saver.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/optimizer/sharded_optimizer.h"
#include "core/internal/environment.h"
#include "keeper/internal/keepers.h"
#include "state/internal/checkpointer.h"

namespace {

using convoy::ThrowIfFailed;

int Attempt() { return convoy::IntFromEnvironment("CONVOY_ATTEMPT").value_or(1); }

class Arguments {
 public:
  Arguments(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      values_.insert(std::pair<std::string, std::string>(absl::StrSplit(argv[i], '=')));
    }
  }

  std::string Text(const std::string& name) const {
    return values_.contains(name) ? values_.at(name) : "";
  }
  int Number(const std::string& name, int otherwise = 0) const {
    return values_.contains(name) ? std::stoi(values_.at(name)) : otherwise;
  }
  std::vector<std::string> List(const std::string& name) const {
    return absl::StrSplit(Text(name), ',', absl::SkipEmpty());
  }
  bool PausesAt(int64_t step) const {
    const bool is_later = Attempt() > 1 && values_.contains("later_pause");
    return std::ranges::count(List(is_later ? "later_pause" : "pause"), std::to_string(step)) > 0;
  }

 private:
  std::map<std::string, std::string> values_;
};

void Say(const std::string& what, int64_t step) {
  std::cout << what << ' ' << step << "\n" << std::flush;
}

// Lets time pass until `is_over`, which must come within a minute.
void Toil(const convoy::Job& job, const std::function<bool()>& is_over) {
  const absl::Time deadline = absl::Now() + absl::Minutes(1);
  while (!is_over()) {
    if (absl::Now() > deadline) throw std::runtime_error("The trainer has waited in vain.");
    absl::SleepFor(absl::Milliseconds(2));
    job.Progress();
  }
}

// Does to a run what the arguments ask for, apart from the training itself.
class Script final : public convoy::Hook, public convoy::State {
 public:
  Script(convoy::Job& job, const Arguments& arguments) : job_(job), arguments_(arguments) {
    const std::vector<std::string> faults = arguments.List("faults");
    if (Attempt() > std::ssize(faults)) return;
    const std::pair<std::string, std::string> fault = absl::StrSplit(faults[Attempt() - 1], '@');
    fault_ = fault.first;
    fault_step_ = std::stoi(fault.second);
  }

  void set_exporter(convoy::Saver* exporter) { exporter_ = exporter; }

  absl::Status AfterCreateSession(convoy::HookContext& context) override {
    saver_ = context.session().saver();
    snapshots_ = context.session().saver()->checkpointer().snapshots();
    step_ = context.global_step();
    Say("starts at", step_);
    if (fault_step_ == 0) Strike();
    return absl::OkStatus();
  }

  void BeginStep(int64_t step) {
    step_ = step;
    const bool is_sure = snapshots_ != nullptr && arguments_.Number("unsure") == 0;
    if (arguments_.PausesAt(step)) {
      const absl::Time end = absl::Now() + absl::Milliseconds(is_sure ? 60 : 300);
      Toil(job_, [&] { return absl::Now() > end && (!is_sure || snapshots_->IsReady()); });
    }
    if (arguments_.PausesAt(step - 3) && is_sure) {
      convoy::Keepers keepers(*convoy::FromEnvironment(convoy::kKeeperVariable), {Attempt()});
      Toil(job_, [&] {
        const auto entry = keepers.Peek().value();
        return entry && entry->step() >= step - 3;
      });
    }
    if (step == fault_step_ && fault_ != "kill_in_save") Strike();
  }

  absl::Status AfterStep(convoy::HookContext& context) override {
    if (step_ == arguments_.Number("best")) context.SaveTogether(0.5);
    if (arguments_.Number("ask") != 0 && arguments_.PausesAt(step_ - 1)) context.RequestSave();
    if (step_ == arguments_.Number("block") && Attempt() == 1 && IsLastRank()) context.BlockSaves();
    return absl::OkStatus();
  }

  bool takes_checkpoints() const override { return true; }
  absl::Status SaveStep(convoy::HookContext& /*context*/) override {
    const bool is_due = exporter_ != nullptr && arguments_.PausesAt(step_ - 1);
    return is_due ? exporter_->Save(step_) : absl::OkStatus();
  }

  absl::Status Save(convoy::StateWriter& /*writer*/) const override {
    if (fault_ == "kill_in_save" && step_ == fault_step_ && IsLastRank()) kill(getpid(), SIGKILL);
    return absl::OkStatus();
  }
  absl::Status Restore(convoy::StateReader& /*reader*/) override { return absl::OkStatus(); }

 private:
  bool IsLastRank() const { return job_.rank() == job_.size() - 1; }

  // "hold" says so, and keeps the ranks in touch until the test ends the attempt. "wait" goes on
  // once the run directory has a file named "go". "settle" only waits for the saves.
  void Strike() {
    const std::string fault = std::exchange(fault_, "");
    if (fault.empty()) return;
    // A snapshot that is under way gets whole, whether or not it counts.
    ThrowIfFailed(saver_.lock()->Wait());
    if (exporter_ != nullptr) ThrowIfFailed(exporter_->Wait());
    ThrowIfFailed(job_.communicator().Barrier().Wait());
    if (fault == "hold" || fault == "wait") Say("holds at", step_);
    if (fault == "wait") Toil(job_, [&] { return exists(job_.run_dir() / "go"); });
    while (fault == "hold") {
      ThrowIfFailed(job_.communicator().Barrier().Wait());
      absl::SleepFor(absl::Milliseconds(5));
    }
    if (!IsLastRank()) return;
    if (fault == "kill") kill(getpid(), SIGKILL);
    if (fault == "term") kill(getpid(), SIGTERM);
    if (fault == "hang") absl::SleepFor(absl::Hours(1));
    if (fault == "throw") throw std::runtime_error("boom");
    if (fault == "unavailable") ThrowIfFailed(absl::UnavailableError("a passing fault"));
  }

  convoy::Job& job_;
  const Arguments& arguments_;
  std::weak_ptr<convoy::Saver> saver_;
  convoy::Snapshots* snapshots_ = nullptr;
  convoy::Saver* exporter_ = nullptr;
  std::string fault_;
  int64_t fault_step_ = -1;
  int64_t step_ = 0;
};

struct Spy final : convoy::CheckpointListener, convoy::Sink {
  absl::Status AfterSave(convoy::HookContext& context) override {
    Say("saved", context.global_step());
    return absl::OkStatus();
  }
  absl::Status Write(int64_t step, const convoy::Summaries& /*summaries*/) override {
    last_step = step;
    return absl::OkStatus();
  }
  absl::Status Flush() override {
    Say("flushed", last_step);
    return absl::OkStatus();
  }

  int64_t last_step = 0;
};

convoy::TrainingOptions OptionsFor(const Arguments& arguments) {
  convoy::TrainingOptions options{.run_dir = arguments.Text("run_dir"),
                                  .last_step = arguments.Number("steps", 30),
                                  .save_every = {.steps = arguments.Number("save_every", 10)},
                                  .summary_every = {.steps = 1},
                                  .show_progress = false};
  if (arguments.Text("guard") == "rollback") options.on_non_finite = convoy::OnNonFinite::kRollBack;
  if (arguments.Text("guard") == "off") options.on_non_finite.reset();
  if (arguments.Number("spike") != 0) options.guard = {.spike_deviations = 10, .spike_window = 4};
  if (arguments.Number("diverge") != 0) options.hooks = {convoy::ReplicaCheckHook({.steps = 18})};
  if (arguments.Number("best") != 0) options.keep_best = convoy::KeepBest{.from_hook = true};
  if (arguments.Number("spy") != 0) {
    const auto spy = std::make_shared<Spy>();
    options.checkpoint_listeners = {spy};
    options.sinks = convoy::Sinks{spy};
  }
  return options;
}

absl::Status Train(convoy::Job& job, const Arguments& arguments) {
  if (arguments.Number("gpu") != 0) ThrowIfFailed(job.ChooseDevice(convoy::DeviceChoice::kCuda));
  // The weights are large enough for the ranks to share them out, and to fill several messages.
  constexpr size_t kElements = 150'000;
  std::vector<std::vector<float>> weights(2, std::vector<float>(kElements, 1));
  std::vector<std::vector<float>> gradients = weights;
  int64_t batch = 0;
  convoy::Scaffold scaffold(job);
  scaffold.AddVariable("batch", batch);
  auto optimizer =
      convoy::ShardedOptimizer::Create(
          scaffold, {{"a", weights[0], gradients[0]}, {"b", weights[1], gradients[1]}},
          {.rule = convoy::SgdRule{.learning_rate = 0.125, .momentum = 0.5}, .lend_weights = true})
          .value();
  const auto script = std::make_shared<Script>(job, arguments);
  scaffold.AddState("script", script);

  const auto train = scaffold.AddTrainOp("loss", [&](convoy::Step& step) {
    script->BeginStep(step.number());
    batch += 1 + step.batches_to_skip();
    if (step.number() == arguments.Number("diverge") && Attempt() == 1) batch += job.rank();
    // Only the chief has samples, so that the mean is exact.
    step.set_samples(job.is_chief() ? 1 : 0);
    for (size_t i = 0; i < kElements; ++i) {
      gradients[0][i] = gradients[1][kElements - 1 - i] = static_cast<float>((i * batch) % 17);
    }
    optimizer.Update(step);
    const bool is_bad =
        batch == arguments.Number("nan") && (arguments.Number("nan_once") == 0 || Attempt() == 1);
    if (is_bad) return std::nan("");
    return batch == arguments.Number("spike") ? 1e6 : 1.0;
  });

  convoy::Saver exporter(scaffold, {.run_dir = arguments.Text("export")});
  if (!arguments.Text("export").empty()) script->set_exporter(&exporter);
  convoy::TrainingOptions options = OptionsFor(arguments);
  options.hooks.push_back(script);
  return convoy::Train(scaffold, train, options);
}

}  // namespace

int main(int argc, char** argv) {
  const Arguments arguments(argc, argv);
  return convoy::Main([&](convoy::Job& job) { return Train(job, arguments); });
}
