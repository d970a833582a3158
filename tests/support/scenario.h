// A session of one rank that records what happens to it, for comparing with TensorFlow 1's
// behaviour.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "convoy/monitored/recoverable_session.h"
#include "convoy/testing/fakes.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"
#include "tests/support/status_matchers.h"

namespace convoy::test {

// "ok", "EndOfInput", or the code, as in "INTERNAL".
std::string Outcome(const absl::Status& status);

class ScenarioTest : public ::testing::Test {
 protected:
  // Called after a callback has been recorded, with its name.
  using Reaction = std::function<absl::Status(const std::string& callback, HookContext& context)>;

  ScenarioTest();

  // Thread-safe. First records "close" if the last session has been closed meanwhile.
  void Record(const std::string& event);
  // All events, joined by ", ".
  std::string Events();

  // Records each callback as "NAME.callback"; a quiet one records only the end.
  void AddHook(const std::string& name, Reaction reaction = nullptr);
  void AddQuietHook(const std::string& name, Reaction reaction = nullptr);
  // Each session gets a thread that waits for the stop, and then records "thread.exit".
  void AddWaitingThread();
  // Makes a thread of the first session fail right after step 1.
  void AddThreadThatFailsAfterStepOne(const absl::Status& error);

  // Restores from, and offers to save to, the run directory.
  std::shared_ptr<Saver> UseSaver();
  void SaveCheckpoint(int64_t step);
  std::vector<int64_t> StepsOnDisk() const;

  // Records "run -> VALUE", or the error.
  void RunOnce(SessionInterface& session, const Op<int64_t>& op);
  // Runs `op`, or `train_`, until the session stops or `limit` times; closes; records "loop
  // OUTCOME".
  void Loop(int limit = 100, std::optional<Op<int64_t>> op = std::nullopt);

  TempDirectory run_dir_;
  std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  std::shared_ptr<RecordingLogger> log_ = std::make_shared<RecordingLogger>();
  Job job_ = MakeSoloJob({.logger = log_, .clock = clock_});
  Scaffold scaffold_{job_};
  // Records "step", and returns its number. Attempts count from 1, over all sessions.
  Op<int64_t> train_;
  std::map<int, absl::Status> failing_attempts_;
  SessionOptions options_;

 private:
  class RecordingHook;

  std::mutex mutex_;
  std::vector<std::string> events_;
  std::shared_ptr<Session> open_session_;
  int attempts_ = 0;
};

}  // namespace convoy::test
