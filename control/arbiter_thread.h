#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "control/internal/arbiter.h"
#include "control/internal/run_status.h"
#include "control/internal/vitals.h"

namespace convoy {

// An Arbiter inside a rank, for a job that has no launcher. It logs the verdict, and ends when it
// has announced the outcome or is destroyed.
class ArbiterThread {
 public:
  // `vitals` and `log` must outlive it. With `keeps_status`, it writes to the job's run directory.
  ArbiterThread(Arbiter::Seat seat, int ranks, std::unique_ptr<ControlHub> hub, Vitals& vitals,
                Logger& log, bool keeps_status);

 private:
  void Run(const std::stop_token& stop);
  void WatchRunDir();
  void UpdateStatus();
  void KeepStatus(const std::filesystem::path& run_dir, const Heartbeat& chief);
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
  bool tried_to_open_ = false;  // The current directory's status.
  // Vitals::StatusDirUse, when the directory was last seen in its place.
  std::optional<int> checked_use_;
  Descriptor alarm_;  // Ends a poll.
  std::jthread thread_;
};

}  // namespace convoy
