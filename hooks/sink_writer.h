#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convoy/hooks/sinks.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// One session's writing to its sinks, which keeps the promises that a Sink is made. It does nothing
// on the workers. A sink that fails is dropped with a warning, since training is worth more.
class SinkWriter {
 public:
  // The sinks have all the steps before `first_step` already, so those are ignored. Without one, it
  // is the step of the first Write.
  SinkWriter(Job& job, const Sinks& sinks, std::optional<int64_t> first_step);

  // Has each sink that can tell go on after the last step up to `step` that it holds. Returns the
  // step up to which all of those hold something.
  std::optional<int64_t> GoOnUpTo(int64_t step);
  // Lets Write add to the step before the first what a sink says that it lacks.
  void CompleteStepBefore();

  // Starts the sinks, unless that has happened. Until then, or a Write, no file is changed.
  void Start();
  void Write(int64_t step, Summaries summaries);
  void Flush();

 private:
  struct Target {
    absl::Status Start();
    absl::Status Write(int64_t step, const Summaries& summaries);

    std::shared_ptr<Sink> sink;
    std::optional<int64_t> first_step;
    std::optional<std::set<std::string>> held_before;  // Set if that step may be added to.
    bool started = false;
  };

  template <typename Call>
  void ForEachTarget(const Call& call);

  Job& job_;
  std::vector<Target> targets_;
  std::optional<int64_t> step_;
  std::set<std::string> written_;   // In that step.
  std::set<std::string> repeated_;  // Warned of already.
};

}  // namespace convoy
