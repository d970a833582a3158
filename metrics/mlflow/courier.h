// The thread that takes a session's points from the spool to the MLflow server.
#pragma once

#include <condition_variable>
#include <optional>
#include <string>
#include <thread>

#include "convoy/session_manager/job.h"
#include "metrics/mlflow/ledger.h"
#include "metrics/mlflow/remote_run.h"
#include "metrics/mlflow/spool.h"

namespace convoy::mlflow {

// After any error it pauses, and begins again by asking the server what it has. It warns once for
// each outage. Only the thread that runs the session may call its methods.
class Courier {
 public:
  // Starts the thread. `job`, `settings` and `spool` must outlive this object.
  Courier(Job& job, const Settings& settings, RunRecord record, Spool& spool);
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  ~Courier();

  // Call it once the lost steps have been cut from the spool. Until then, or until Finish, the
  // pending points stay there.
  void Begin();
  // Sends the rest, sets the run's status, and ends the thread. It gives up with a warning if the
  // server fails or takes longer than MlflowOptions::wait_at_end allows.
  void Finish(const Sink::Ending& ending);

 private:
  // What the session has told the thread.
  struct Orders {
    bool has_begun = false;
    std::optional<Sink::Ending> ending;
  };

  void Run();
  absl::Status Deliver(const Orders& orders);
  absl::Status Join();
  absl::Status SendSealed();
  absl::Status SetStatus(const Orders& orders);
  void Report(const absl::Status& outcome, bool is_ending);
  void AwaitThread(const Sink::Ending& ending);
  void Stop();

  Job& job_;
  Logger& log_;
  const Settings& settings_;
  const std::string server_;  // Its URL, as messages may show it.
  const RunRecord record_;
  Spool& spool_;
  Api api_{settings_};

  // Only the thread uses these, until it has been joined.
  RemoteRun run_;
  std::optional<Ledger> ledger_;  // It is empty until the run is joined, and after an error.
  absl::Status error_;
  bool has_warned_of_outage_ = false;
  bool has_warned_of_redone_ = false;
  bool has_delivered_all_ = false;

  Mutex mutex_;
  std::condition_variable changed_;
  Orders orders_ ABSL_GUARDED_BY(mutex_);
  bool must_stop_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_done_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace convoy::mlflow
