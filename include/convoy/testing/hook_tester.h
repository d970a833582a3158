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

// What one rank of one run is made of.
struct Program {
  Scaffold& scaffold;
  // Set to save every 10 steps, to write every step's metrics, and to show no progress. Add the
  // hooks here.
  TrainingOptions options;
  // The body of the training op, "loss".
  std::function<double(Step&)> loss = [](Step& /*step*/) { return 0.0; };
};

struct RunResult {
  absl::Status status;           // The job's first error.
  int64_t step = 0;              // The chief's global step at the end.
  std::vector<int64_t> steps;    // All that it began, in order: after a recovery some come again.
  std::vector<std::string> log;  // The chief's. Warnings begin with "warning: ".
};

// Its methods wait for the ranks, which are threads.
class HookTester {
 public:
  // `set_up` is called on each rank's thread at each start, as a program's main would be. Each
  // rank's clock moves by `step_time` in each step, and else only when someone sleeps on it.
  HookTester(int ranks, std::function<void(Program&)> set_up,
             absl::Duration step_time = absl::Seconds(1));

  // Starts the program, which resumes from its last checkpoint, and closes it at `last_step`.
  RunResult RunTo(int64_t last_step) { return Run(last_step, /*crashes=*/false); }
  // Likewise, but then ends it as a crash would: with no End, and so no last save. The next start
  // repeats the steps since the last checkpoint.
  RunResult CrashAfter(int64_t last_step) { return Run(last_step, /*crashes=*/true); }

  // By step, what TensorBoard would show under that name, over all runs so far. A step that was
  // written twice is there twice.
  std::multimap<int64_t, double> Scalars(const std::string& name) const;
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
