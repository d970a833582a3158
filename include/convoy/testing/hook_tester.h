// Runs hooks on several ranks in one test process, with a fake clock and restarts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "convoy/hooks/monitored_training_session.h"
#include "convoy/testing/temp_directory.h"

namespace convoy::test {

// The training program that a HookTester runs on one rank. The test's set-up function fills it in.
struct Program {
  // This rank's scaffold, for adding ops and state.
  Scaffold& scaffold;
  // The session's options, to which the test adds its hooks. They are preset to save every 10
  // steps, to write every step's metrics, and to show no progress.
  TrainingOptions options;
  // The body of the training op, which is named "loss".
  std::function<double(Step&)> loss = [](Step& /*step*/) { return 0.0; };
};

// What happened in one start of the program under a HookTester.
struct RunResult {
  // The job's first error, or OK.
  absl::Status status;
  // The chief's global step at the end.
  int64_t step = 0;
  // The numbers of the steps that the chief began, in order. After a recovery some appear again.
  std::vector<int64_t> steps;
  // The chief's log messages. Warnings begin with "warning: ".
  std::vector<std::string> log;
};

// Tests hooks with a real session, collectives and checkpoints. The ranks are threads, and RunTo
// and CrashAfter return once all of them have ended.
class HookTester {
 public:
  // `set_up` is called on each rank's thread at each start of the program, as main would be. Each
  // rank has a fake clock, which advances by `step_time` in each step, and otherwise only in
  // SleepFor.
  HookTester(int ranks, std::function<void(Program&)> set_up,
             absl::Duration step_time = absl::Seconds(1));

  // Starts the program, which resumes from its last checkpoint, trains up to `last_step` and closes
  // the session.
  RunResult RunTo(int64_t last_step) { return Run(last_step, /*crashes=*/false); }
  // Runs the program up to `last_step` and then ends it as a crash would, without Hook::End or a
  // final save. The next start repeats the steps since the last checkpoint.
  RunResult CrashAfter(int64_t last_step) { return Run(last_step, /*crashes=*/true); }

  // The values that TensorBoard would show for the metric `name`, by step, over all starts so far.
  // A step that was written twice appears twice.
  std::multimap<int64_t, double> Scalars(const std::string& name) const;
  // The temporary run directory, which is deleted with the tester.
  const std::filesystem::path& run_dir() const { return run_dir_.path(); }

 private:
  class Recorder;

  RunResult Run(int64_t last_step, bool crashes);

  const int ranks_;
  const std::function<void(Program&)> set_up_;
  const absl::Duration step_time_;
  const TempDirectory run_dir_;
  const std::shared_ptr<Recorder> recorder_;
};

}  // namespace convoy::test
