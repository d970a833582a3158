// Runs the Arbiter on a thread inside a rank, for a job that has no launcher.

#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "control/internal/arbiter.h"
#include "control/internal/requests.h"
#include "control/internal/run_status.h"
#include "control/internal/vitals.h"

namespace convoy {

// Owns an Arbiter and the thread that polls its hub. The thread logs the verdict, and ends when it
// has announced the outcome or when this object is destroyed.
class ArbiterThread {
 public:
  // `vitals` and `log` must outlive this object. If `keeps_status` is true, the chief's arbiter
  // maintains status.json in the job's run directory, and serves the requests that are left there.
  ArbiterThread(Arbiter::Seat seat, int ranks, std::unique_ptr<ControlHub> hub, Vitals& vitals,
                Logger& log, bool keeps_status);

 private:
  void Run(const std::stop_token& stop);
  void WatchRunDir();
  void UpdateStatus();
  void KeepStatus(const std::filesystem::path& run_dir, const Heartbeat& chief);
  void ReleaseRunDir();
  void WarnIfFailed(const absl::Status& recorded);
  absl::Status Record(const Outcome& outcome);

  const Arbiter::Seat seat_;
  const int ranks_;
  const std::unique_ptr<ControlHub> hub_;
  Vitals& vitals_;
  Logger& log_;
  const bool keeps_status_;
  Arbiter arbiter_;
  std::unique_ptr<StatusKeeper> status_;
  std::optional<RequestInbox> requests_;  // It exists while `status_` does.
  bool tried_to_open_ = false;  // Whether opening the current directory's status has been tried.
  // The value of Vitals::StatusDirUse when the run directory was last found intact.
  std::optional<int> checked_use_;
  Descriptor alarm_;  // An eventfd that wakes the thread from its poll.
  std::jthread thread_;
};

}  // namespace convoy
