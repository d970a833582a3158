#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "control/internal/arbiter.h"
#include "control/internal/run_status.h"
#include "core/internal/failure.h"
#include "launch/agent.h"
#include "launch/job_output.h"
#include "launch/mpirun.h"

namespace convoy {

struct AttemptPlan {
  HostList placement;
  MpirunOptions mpirun;
  JobSettings settings;
  AgentOrders orders;  // The command, its environment, its threads and the launch's id.
  absl::Duration host_timeout = absl::Minutes(1);  // For mpirun to start every agent.
  // If not, a signal to the launcher ends the job at once.
  bool saves_on_signal = true;
};

// One launch of a job, from mpirun's start until nothing of it is left. The launcher is its
// arbiter, and an agent stands beside each rank.
class Attempt {
 public:
  // `signals` and `output` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Attempt>> Start(AttemptPlan plan, Signals& signals,
                                                        JobOutput& output);

  // Use Start.
  Attempt(AttemptPlan plan, Signals& signals, JobOutput& output, std::unique_ptr<ControlHub> hub,
          std::unique_ptr<Mpirun> mpirun);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  // Gives mpirun a moment to clean up after itself, and then does it instead.
  ~Attempt();

  // Returns as soon as the outcome is known. `status` may be null.
  Outcome AwaitOutcome(StatusKeeper* status);
  // Then this returns when no rank that can be reached is left. mpirun may still be ending.
  void EndRanks(const Outcome& outcome);

  // Whether the user, the scheduler or the time limit wants the job to end.
  bool told_to_stop() const { return told_to_stop_ || arbiter_.preempting(); }
  // Whether the user would not wait for a save.
  bool aborted() const { return aborted_; }
  bool AnyRankJoined();
  // Whether the ranks were stopping, and a committed checkpoint holds their last step. For after
  // EndRanks, when no commit is under way.
  bool SavedLastStep();

 private:
  struct AgentState {
    std::optional<int> peer;  // While it is connected.
    bool came = false;
    bool ended_by_mpi = false;       // So its end says nothing about its host.
    std::optional<int> wait_status;  // Of its rank.
  };

  int size() const { return static_cast<int>(agents_.size()); }
  bool AllAgentsCame() const;
  void Poll();
  void TakeSignals();
  void Suspend();
  void NoteAbsence();
  void Greet(int peer, const wire::Hello& hello);
  void Handle(int rank, const wire::ControlMessage& message);
  void HandleExit(int rank, int wait_status);
  void HandleLostAgent(int rank);
  std::optional<Outcome> Judge();
  std::optional<Failure> JudgeMpirun();
  Failure Refine(Failure verdict);
  void NameLingerers();

  const AttemptPlan plan_;
  const std::vector<std::string> hosts_;  // By rank.
  Signals& signals_;
  JobOutput& output_;
  const std::unique_ptr<ControlHub> hub_;
  std::unique_ptr<Mpirun> mpirun_;
  Arbiter arbiter_;
  std::vector<AgentState> agents_;
  std::map<int, int> rank_of_agent_;  // By peer.
  absl::Duration next_pulse_;
  std::optional<absl::Duration> mpirun_ended_;
  bool told_to_stop_ = false;
  bool interrupted_ = false;
  bool aborted_ = false;
  bool asked_to_suspend_ = false;
  bool noted_slow_start_ = false;
  bool preempted_unready_ = false;  // A signal met a rank that could not yet handle it.
  std::optional<absl::Time> released_;
  absl::Time last_judged_ = absl::Now();
  // The last time that this process was away long enough for the ranks to give up on it.
  absl::Duration absence_;
  absl::Duration absence_ended_ = -absl::InfiniteDuration();
};

// For a launch's id.
std::string NewLaunchId();

}  // namespace convoy
