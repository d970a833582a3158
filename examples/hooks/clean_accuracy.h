// An example of a hook that feeds one op and fetches another.
#pragma once

#include <utility>

#include "convoy/monitored/trigger.h"

// In every hundredth step, turns dropout off and logs an op that no other step computes.
struct CleanAccuracy : convoy::Hook {
  CleanAccuracy(convoy::Op<double> dropout_op, convoy::Op<double> accuracy_op)
      : dropout(std::move(dropout_op)), accuracy(std::move(accuracy_op)) {}

  absl::Status BeforeRun(convoy::BeforeRunContext& run) override {
    if (!trigger.Due(run)) return absl::OkStatus();
    run.Feed(dropout, 0.0);
    run.Fetch(accuracy);
    return absl::OkStatus();
  }
  absl::Status AfterRun(convoy::AfterRunContext& run) override {
    if (run.values().Has(accuracy)) run.Log("clean", run.Reduce(run.values()[accuracy]).value());
    return absl::OkStatus();
  }

  convoy::Trigger trigger{{.steps = 100}};
  convoy::Op<double> dropout;
  convoy::Op<double> accuracy;
};
