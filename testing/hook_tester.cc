#include "convoy/testing/hook_tester.h"

#include <iterator>
#include <set>
#include <utility>

#include "convoy/testing/fakes.h"
#include "convoy/testing/ranks.h"
#include "core/internal/macros.h"

namespace convoy::test {

class HookTester::Recorder final : public Sink {
 public:
  absl::StatusOr<Held> LastUpTo(int64_t step) const override {
    const auto after = names_.upper_bound(step);
    if (after == names_.begin()) return Held();
    return Held{std::prev(after)->first, std::prev(after)->second};
  }

  absl::Status Start(int64_t first_step) override {
    for (auto& [name, values] : scalars) values.erase(values.lower_bound(first_step), values.end());
    names_.erase(names_.lower_bound(first_step), names_.end());
    return absl::OkStatus();
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    for (const auto& [name, value] : summaries) {
      names_[step].insert(name);
      if (const double* scalar = std::get_if<double>(&value)) scalars[name].emplace(step, *scalar);
    }
    return absl::OkStatus();
  }

  std::map<std::string, std::multimap<int64_t, double>> scalars;

 private:
  std::map<int64_t, std::set<std::string>> names_;
};

HookTester::HookTester(int ranks, std::function<void(Program&)> set_up, absl::Duration step_time)
    : ranks_(ranks),
      set_up_(std::move(set_up)),
      step_time_(step_time),
      recorder_(std::make_shared<Recorder>()) {}

std::multimap<int64_t, double> HookTester::Scalars(const std::string& name) const {
  const auto found = recorder_->scalars.find(name);
  return found == recorder_->scalars.end() ? std::multimap<int64_t, double>() : found->second;
}

RunResult HookTester::Run(int64_t last_step, bool crashes) {
  struct SimulatedCrash : std::exception {};
  RunResult result;
  const auto run_rank = [&](Job& job) -> absl::Status {
    Scaffold scaffold(job);
    Program program{.scaffold = scaffold,
                    .options = {.run_dir = run_dir(),
                                .last_step = last_step,
                                .save_every = {.steps = 10},
                                .summary_every = {.steps = 1},
                                .sinks = Sinks{recorder_},
                                .show_progress = false,
                                .name_stragglers = false}};
    set_up_(program);
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      if (job.is_chief()) result.steps.push_back(step.number());
      job.clock().SleepFor(step_time_);
      return program.loss(step);
    });
    CONVOY_ASSIGN_OR_RETURN(auto session, MonitoredTrainingSession(scaffold, program.options));
    absl::Status status;
    while (!session.ShouldStop()) status = session.Run(train).status();
    if (job.is_chief()) result.step = session.global_step();
    if (!crashes || !status.ok()) return session.Close();
    CONVOY_RETURN_IF_ERROR(job.communicator().Barrier("a crash").Wait());
    // A session that is destroyed by an exception does not save, just as in a real crash.
    throw SimulatedCrash();
  };
  const auto run_until_crash = [&](Job& job) {
    try {
      return run_rank(job);
    } catch (const SimulatedCrash&) {
      return absl::OkStatus();
    }
  };
  std::vector<RankResult> ranks =
      RunRanks(ranks_, run_until_crash,
               {.clock = [](int /*rank*/) { return std::make_shared<FakeClock>(); }});
  for (const RankResult& rank : ranks) result.status.Update(rank.status);
  result.log = std::move(ranks.front().log);
  return result;
}

}  // namespace convoy::test
