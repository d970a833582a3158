// convoy-train: trains a PyTorch model that Python's convoy.export has compiled.
#include <iostream>

#include "convoy/session_manager/job.h"
#include "core/internal/macros.h"
#include "train/flags.h"
#include "train/training.h"

int main(int argc, char** argv) {
  // The flags are parsed inside Main, so that a bad one is reported once and not by every rank.
  return convoy::Main([&](convoy::Job& job) -> absl::Status {
    CONVOY_ASSIGN_OR_RETURN(const auto flags, convoy::train::ParseFlags(argc, argv, job.run_dir()));
    if (flags.answer.empty()) return convoy::train::RunTraining(job, flags);
    if (job.is_chief()) std::cout << flags.answer;
    return absl::OkStatus();
  });
}
