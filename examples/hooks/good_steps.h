// An example of a hook that keeps state in the checkpoint and stops the training.
#pragma once

#include <cstdint>

#include "convoy/monitored/hook.h"

// Stops the training once the loss over all ranks has been below 0.01 in three steps.
struct StopAfterGoodSteps : convoy::Hook {
  absl::Status Begin(convoy::Scaffold& scaffold) override {
    scaffold.AddVariable("optional/good_steps", count);  // Now it is in every checkpoint.
    return absl::OkStatus();
  }
  absl::Status AfterRun(convoy::AfterRunContext& run) override {
    if (run.step() && run.ReadMetric("loss").value() < 0.01) ++count;
    return AfterCreateSession(run);
  }
  // Also after a restore, so that a run which has stopped trains no further.
  absl::Status AfterCreateSession(convoy::HookContext& context) override {
    if (count >= 3) context.StopTogether();
    return absl::OkStatus();
  }
  int64_t count = 0;
};
