// A small data-parallel trainer that fails on request, for the tests of launching. Its arguments
// are NAME=VALUE:
//   run_dir, steps, save_every, threads, hang_timeout; chatty=1, to print each step;
//   summary_every, with which each step logs a loss;
//   step_ms, save_ms, restore_ms; after_ms, which the chief takes after training;
//   snapshot_ms, which replaces save_ms in the steps that are no multiple of save_every;
//   wanted_ranks, with fewer than which a step takes a quarter of a second;
//   fault, which strikes rank `rank` at step `step`, in the first attempt or with always=1 in all;
//   after, which makes it strike that many steps into each attempt;
//   witnessed=1, to strike only once the last checkpoint is durable and the status has the step;
//   hold, a step in which the first attempt stays, alive and well, until something ends it;
//   sequel, the run directory or "none" of a second session, which fails in its third step;
//   pids, a folder for each process's Diary, which is named RANK.ATTEMPT.
// Its arithmetic is exact, so its result does not depend on the number of ranks.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "control/internal/run_status.h"
#include "convoy/hooks/monitored_training_session.h"
#include "convoy/input/sampler.h"
#include "convoy/remote/url.h"
#include "core/internal/environment.h"
#include "core/internal/this_host.h"

namespace {

class Arguments {
 public:
  Arguments(int argc, char** argv) {
    for (int i = 1; i < argc; ++i)
      values_.insert(std::pair<std::string, std::string>(absl::StrSplit(argv[i], '=')));
  }

  std::string Text(const std::string& name) const {
    return values_.contains(name) ? values_.at(name) : "";
  }
  int Number(const std::string& name, int otherwise = 0) const {
    return values_.contains(name) ? std::stoi(values_.at(name)) : otherwise;
  }

 private:
  std::map<std::string, std::string> values_;
};

// Works for a while, and says so.
void Toil(const convoy::Job& job, int milliseconds) {
  for (; milliseconds > 0; milliseconds -= 20) {
    absl::SleepFor(absl::Milliseconds(std::min(milliseconds, 20)));
    job.Progress();
  }
}

bool IsFirstAttempt() { return convoy::IntFromEnvironment("CONVOY_ATTEMPT").value_or(1) == 1; }

// Keeps the ranks in touch until the job fails.
void HoldOn(convoy::Job& job) {
  while (true) {
    convoy::ThrowIfFailed(job.communicator().Barrier().Wait());
    Toil(job, 5);
  }
}

// Where a test learns this process's id and host, and then each phase that it enters.
class Diary {
 public:
  explicit Diary(const std::string& folder) {
    if (folder.empty()) return;
    file_.open(folder + "/" + convoy::FromEnvironment("OMPI_COMM_WORLD_RANK").value_or("0") + "." +
               convoy::FromEnvironment("CONVOY_ATTEMPT").value_or("1"));
    Note(std::to_string(getpid()) + "\n" + convoy::HostName());
  }

  void Note(const std::string& line) {
    if (std::exchange(last_, line) != line) file_ << line << '\n' << std::flush;
  }

 private:
  std::ofstream file_;
  std::string last_;
};

class SlowState final : public convoy::State {
 public:
  SlowState(const convoy::Job& job, const Arguments& arguments, Diary& diary)
      : job_(job), arguments_(arguments), diary_(diary) {}

  absl::Status Save(convoy::StateWriter& /*writer*/) const override {
    const int period = arguments_.Number("save_every", 10);
    const bool is_snapshot =
        !arguments_.Text("snapshot_ms").empty() && (period == 0 || last_step % period != 0);
    if (last_step > 0) Spend(is_snapshot ? "snapshot" : "save");
    return absl::OkStatus();
  }
  absl::Status Restore(convoy::StateReader& /*reader*/) override {
    Spend("restore");
    return absl::OkStatus();
  }

  int64_t last_step = 0;  // The last step that this process has begun.

 private:
  void Spend(const std::string& phase) const {
    diary_.Note(phase);
    Toil(job_, arguments_.Number(phase + "_ms"));
  }

  const convoy::Job& job_;
  const Arguments& arguments_;
  Diary& diary_;
};

// Like the moments of a sharded optimizer, each element lives on one rank alone.
class ShardedMoments final : public convoy::State {
 public:
  explicit ShardedMoments(const convoy::Job& job)
      : shard_{.global_shape = {kSize}, .offset = kSize * job.rank() / job.size()},
        own_((kSize * (job.rank() + 1) / job.size()) - shard_.offset) {}

  void Add(const std::vector<double>& gradient) {
    for (size_t i = 0; i < own_.size(); ++i) {
      own_[i] = std::fmod((5 * own_[i]) + gradient[(shard_.offset + i) % gradient.size()], 999'983);
    }
  }

  absl::Status Save(convoy::StateWriter& writer) const override {
    writer.WriteShard("", own_, shard_);
    return absl::OkStatus();
  }
  absl::Status Restore(convoy::StateReader& reader) override {
    reader.ReadShard("", own_, shard_);
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kSize = 1001;

  const convoy::Shard shard_;
  std::vector<double> own_;
};

// Waits for the last checkpoint before `step`, which is written in the background, and until the
// launcher has heard of `step`.
void AwaitWitnesses(const convoy::Job& job, int64_t step, int period) {
  const std::string name = "step-" + std::to_string((step - 1) / period * period);
  while (!std::filesystem::exists(job.run_dir() / "checkpoints" / name)) Toil(job, 1);
  while (convoy::ReadRunStatus(job.run_dir()).value().step != step) Toil(job, 1);
}

// `reducing` has begun on this rank.
void Strike(const std::string& fault, convoy::Work& reducing) {
  if (fault == "throw") throw std::runtime_error("boom");
  if (fault == "bad_input") convoy::ThrowIfFailed(absl::InvalidArgumentError("a bad sample"));
  if (fault == "unavailable") convoy::ThrowIfFailed(absl::UnavailableError("a passing fault"));
  if (fault == "exit0") _exit(0);
  if (fault == "exit1") _exit(1);
  if (fault == "hang") absl::SleepFor(absl::Hours(1));
  const std::map<std::string, int> signals = {
      {"kill", SIGKILL}, {"stop", SIGSTOP}, {"term", SIGTERM}};
  if (!signals.contains(fault)) return;
  reducing.Test();
  kill(getpid(), signals.at(fault));
}

absl::Status Train(convoy::Job& job, const Arguments& arguments, Diary& diary) {
  const std::string fault = arguments.Text("fault");
  const int after = arguments.Number("after");
  bool is_due = job.rank() == arguments.Number("rank", 1) &&
                (arguments.Number("always") != 0 || after > 0 || IsFirstAttempt());
  int64_t fatal_step = arguments.Number("step", 15);
  if (const int seconds = arguments.Number("hang_timeout")) {
    job.set_hang_timeout(absl::Seconds(seconds));
  }
  if (const int threads = arguments.Number("threads")) job.set_compute_threads(threads);
  if (fault == "hang_at_start" && is_due) absl::SleepFor(absl::Hours(1));
  if (fault == "stop_at_start" && is_due) kill(getpid(), SIGSTOP);
  if (fault == "term_without_session") {
    if (is_due) kill(getpid(), SIGTERM);
    while (job.communicator().Barrier().Wait().ok()) Toil(job, 20);
  }

  std::vector<double> weights(1000, 1);
  std::vector<double> gradient(weights.size());
  int64_t samples_seen = 0;
  convoy::Scaffold scaffold(job);
  scaffold.AddVariable("weights", weights);
  scaffold.AddVariable("samples_seen", samples_seen);
  const auto slow = std::make_shared<SlowState>(job, arguments, diary);
  scaffold.AddState("slow", slow);
  const auto moments = std::make_shared<ShardedMoments>(job);
  scaffold.AddState("moments", moments);
  auto sampler = convoy::Sampler::Create(scaffold, {.size = 1000, .global_batch = 12}).value();

  const auto train = scaffold.AddTrainOp("train", [&](convoy::Step& step) {
    const bool strikes = step.number() == fatal_step && std::exchange(is_due, false);
    if (strikes && arguments.Number("witnessed") != 0)
      AwaitWitnesses(job, fatal_step, arguments.Number("save_every", 10));
    diary.Note("step");
    if (arguments.Number("chatty") != 0) std::cout << step.number() << '\n' << std::flush;
    slow->last_step = step.number();
    if (step.number() == arguments.Number("hold") && IsFirstAttempt()) HoldOn(job);
    const auto batch = sampler.Batch(step);
    std::ranges::fill(gradient, 0);
    for (const int64_t sample : batch)
      gradient[sample % gradient.size()] += static_cast<double>(sample);
    if (strikes && fault == "mismatch") gradient.resize(2 * gradient.size());
    Toil(job, job.size() < arguments.Number("wanted_ranks") ? 250 : arguments.Number("step_ms", 2));
    if (!strikes && fault == "exit1" && step.number() == arguments.Number("step", 15)) {
      Toil(job, arguments.Number("others_ms"));
    }

    auto samples = static_cast<int64_t>(batch.size());
    convoy::Work reducing = step.communicator().AllReduce(gradient);
    if (strikes) Strike(fault, reducing);
    convoy::ThrowIfFailed(reducing.Wait());
    convoy::ThrowIfFailed(step.communicator().AllReduce(samples).Wait());
    samples_seen += samples;
    moments->Add(gradient);
    if (arguments.Number("summary_every") > 0)
      step.Log("loss", 12.0 / static_cast<double>(samples_seen));
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] = std::fmod((3 * weights[i]) + gradient[i], 1'000'003);
    }
  });

  const std::string run_dir = arguments.Text("run_dir");
  auto session = convoy::MonitoredTrainingSession(
                     scaffold, {.run_dir = run_dir.empty() ? job.run_dir().string() : run_dir,
                                .last_step = arguments.Number("steps", 30),
                                .save_every = {.steps = arguments.Number("save_every", 10)},
                                .summary_every = {.steps = arguments.Number("summary_every", 100)},
                                .show_progress = false})
                     .value();
  std::cout << "rank " << job.rank() << " of " << job.size() << " starts at step "
            << session.global_step() << '\n';
  if (after > 0) fatal_step = session.global_step() + after;
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  convoy::ThrowIfFailed(session.Close());
  if (job.is_chief()) absl::SleepFor(absl::Milliseconds(arguments.Number("after_ms")));
  return absl::OkStatus();
}

absl::Status TrainSequel(convoy::Job& job, const std::string& run_dir) {
  double weight = 0;
  convoy::Scaffold scaffold(job);
  scaffold.AddVariable("weight", weight);
  const auto train = scaffold.AddTrainOp("sequel", [](convoy::Step& step) {
    if (step.number() == 3) throw std::runtime_error("the sequel fails");
  });
  auto session =
      convoy::MonitoredTrainingSession(scaffold, {.run_dir = run_dir == "none" ? "" : run_dir})
          .value();
  while (!session.ShouldStop()) session.Run(train).IgnoreError();
  return session.Close();
}

}  // namespace

int main(int argc, char** argv) {
  const Arguments arguments(argc, argv);
  convoy::EraseSecrets(argc, argv);
  Diary diary(arguments.Text("pids"));
  const int code = convoy::Main([&](convoy::Job& job) {
    const absl::Status trained = Train(job, arguments, diary);
    const std::string sequel = arguments.Text("sequel");
    return trained.ok() && !sequel.empty() ? TrainSequel(job, sequel) : trained;
  });
  if (arguments.Text("fault") == "linger") absl::SleepFor(absl::Hours(1));
  return code;
}
