#include "convoy/testing/hook_tester.h"

#include <utility>

#include "convoy/testing/fakes.h"
#include "convoy/testing/ranks.h"
#include "core/macros.h"

namespace convoy::test {

class HookTester::Recorder final : public Sink {
 public:
  absl::Status Start(int64_t first_step) override {
    for (auto& [name, values] : scalars) values.erase(values.lower_bound(first_step), values.end());
    return absl::OkStatus();
  }

  absl::Status Write(int64_t step, const Summaries& summaries) override {
    for (const auto& [name, value] : summaries) {
      if (const double* scalar = std::get_if<double>(&value)) scalars[name][step] = *scalar;
    }
    return absl::OkStatus();
  }

  std::map<std::string, std::map<int64_t, double>> scalars;
};

HookTester::HookTester(int ranks, std::function<void(Program&)> set_up, absl::Duration step_time)
    : ranks_(ranks),
      set_up_(std::move(set_up)),
      step_time_(step_time),
      recorder_(std::make_shared<Recorder>()) {}

std::map<int64_t, double> HookTester::Scalars(const std::string& name) const {
  const auto found = recorder_->scalars.find(name);
  return found == recorder_->scalars.end() ? std::map<int64_t, double>() : found->second;
}

RunResult HookTester::Run(int64_t last_step, bool crashes) {
  RunResult result;
  const auto run_rank = [&](Job& job) -> absl::Status {
    Scaffold scaffold(job);
    Program program{.scaffold = scaffold,
                    .options = {.run_dir = run_dir(),
                                .last_step = last_step,
                                .save_every = {.steps = 1},
                                .summary_every = {.steps = 1},
                                .sinks = Sinks{recorder_},
                                .show_progress = false,
                                .name_stragglers = false}};
    set_up_(program);
    const auto train = scaffold.AddTrainOp("loss", [&](Step& step) {
      job.clock().SleepFor(step_time_);
      return program.loss(step);
    });
    CONVOY_ASSIGN_OR_RETURN(auto session, MonitoredTrainingSession(scaffold, program.options));
    absl::Status status;
    while (!session.ShouldStop()) status = session.Run(train).status();
    if (job.is_chief()) result.step = session.global_step();
    if (!crashes || !status.ok()) return session.Close();
    return job.communicator().Barrier("a crash").Wait();
  };
  std::vector<RankResult> ranks = RunRanksWithStatus(
      ranks_, run_rank, {.clock = [](int /*rank*/) { return std::make_shared<FakeClock>(); }});
  for (const RankResult& rank : ranks) result.status.Update(rank.status);
  result.log = std::move(ranks.front().log);
  return result;
}

}  // namespace convoy::test
