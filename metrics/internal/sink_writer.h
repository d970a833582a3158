// One session's writing to its sinks, which keeps the promises that a Sink is made.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "convoy/hooks/sinks.h"
#include "convoy/session_manager/job.h"
#include "metrics/internal/metric_backlog.h"

namespace convoy {

// A sink that fails is tried again with later calls, and what it lacks waits in a backlog. Neither
// the training nor the other sinks are held up. On the workers the writer does nothing.
class SinkWriter {
 public:
  // The sinks have all the steps before `first_step` already, so those are ignored. Without one, it
  // is the step of the first Write.
  SinkWriter(Job& job, const Sinks& sinks, std::optional<int64_t> first_step);

  // These two come before any other call.
  // Takes over the backlog from the checkpoint of `step`, and gives each sink what it lacks of it.
  void Resume(MetricBacklog backlog, int64_t step);
  // Has each sink that can tell go on after the last step up to `step` that it holds. `last_valid`
  // returns that step if its values still count, and else an earlier one to look from. The result
  // is the step up to which all of those sinks hold something.
  absl::StatusOr<std::optional<int64_t>> GoOnUpTo(
      int64_t step, const std::function<int64_t(int64_t held)>& last_valid);

  // Lets Write add to `step`, which was restored, what a sink says that it lacks.
  void Complete(int64_t step);

  // Starts the sinks, unless that has happened. Until then, or a Write, no file is changed.
  void Start();
  // Fails only for a summary that is too large for a sink ever to take.
  absl::Status Write(int64_t step, Summaries summaries);
  // Makes all that was written durable. Returns the error of a sink that still fails.
  absl::Status Flush();
  // Likewise, but tries for a second or two, for when there is no later chance.
  absl::Status FlushPatiently();

  const MetricBacklog& backlog() const { return backlog_; }
  // Whether a failing sink has made the backlog outgrow its share of memory. The caller must then
  // write little more, or else call DropFailingSinks.
  bool is_full() const;
  void DropFailingSinks();

 private:
  struct Target {
    absl::Status AskWhatItHolds();
    absl::Status Start();
    absl::Status Write(const MetricBacklog::Entry& entry);
    absl::Status CatchUp(const MetricBacklog& backlog, bool must_start);
    absl::Status Flush();
    bool is_failing() const { return !error.ok(); }

    std::shared_ptr<Sink> sink;
    std::optional<int64_t> first_step;
    std::optional<int64_t> ask_up_to;                  // Set until LastUpTo has answered.
    std::optional<std::set<std::string>> held_before;  // Set if that step may be added to.
    bool started = false;
    bool needs_flush = false;

    // Positions in the backlog: the sink has taken, and has flushed, the entries before these.
    size_t written = 0;
    size_t durable = 0;

    absl::Status error;  // Set from a failure until the sink has caught up and flushed.
    absl::Time next_try = absl::InfinitePast();
  };

  void Serve(Target& target, bool flush);
  void ServeThoseDue();
  void Trim();

  Job& job_;
  std::vector<Target> targets_;
  MetricBacklog backlog_;
  bool must_start_ = false;
  std::optional<int64_t> step_;
  std::set<std::string> written_;   // In that step.
  std::set<std::string> repeated_;  // Warned of already.
};

}  // namespace convoy
