// A program for `convoy audit`. Its argument is "sound"; "forgetful", which leaves its momentum out
// of the checkpoint; "late", which does so with something that matters only from step 30 on;
// "random"; or "counting", whose result depends on the number of ranks.
#include <unistd.h>

#include <string>

#include "convoy/hooks/monitored_training_session.h"

int main(int /*argc*/, char** argv) {
  const std::string mode = argv[1];
  return convoy::Main([&](convoy::Job& job) {
    double weight = mode == "random" ? getpid() : 1;
    double momentum = 0;
    double counted = 0;
    double bystander = 0;

    convoy::Scaffold scaffold(job);
    scaffold.AddVariable("weight", weight);
    scaffold.AddVariable("bystander", bystander);
    if (mode != "forgetful") scaffold.AddVariable("momentum", momentum);
    if (mode != "late") scaffold.AddVariable("counted", counted);
    const auto train = scaffold.AddTrainOp("train", [&](convoy::Step& step) {
      momentum = (0.9 * momentum) + 1;
      weight += momentum + (step.number() >= 30 ? counted : 0);
      if (mode == "counting" && job.size() > 2) weight += 1;
      ++counted;
      ++bystander;
    });

    // The audit must not touch this directory.
    auto session =
        convoy::MonitoredTrainingSession(scaffold, {.run_dir = "/dev/null/run", .last_step = 40})
            .value();
    while (!session.ShouldStop()) session.Run(train).IgnoreError();
    return session.Close();
  });
}
