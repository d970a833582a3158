// Sinks, which write metrics and other summaries to TensorBoard, a JSON Lines file or the log.
// Those for MLflow and Prometheus are in convoy/metrics/.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convoy/core/logger.h"
#include "convoy/metrics/run_record.h"
#include "convoy/monitored/summary.h"

namespace convoy {

// A destination for metrics and other summaries. A sink of your own only has to override Write. Its
// methods are called on the chief alone, from one thread, and its constructor touches no file.
//
// A method may return an error or throw. Except for Open and Close, the same call is then retried
// later, and the calls after it are held back until it succeeds. If a sink still fails when the
// session closes, the session fails after its last save. That checkpoint keeps the unwritten
// summaries for the next start.
class Sink {
 public:
  virtual ~Sink() = default;

  // Called first in each session, also after a recovery, to say which run the summaries belong to.
  // An error fails the session at once, so return one only for what the user must correct.
  virtual absl::Status Open(const RunRecord& /*run*/) { return absl::OkStatus(); }

  // The last step for which a sink holds summaries.
  struct Held {
    std::optional<int64_t> step;  // The step, or std::nullopt if the sink holds none.
    std::set<std::string> names;  // The names of the summaries that it holds for that step.
  };
  // Returns the last step, up to `step`, that earlier processes wrote to this sink. It is called
  // before Start. It lets a restarted FollowRun continue where it was, and lets the next start
  // write a final evaluation that a kill interrupted. A sink that does not override it may be given
  // the same steps again after a restart.
  virtual absl::StatusOr<Held> LastUpTo(int64_t /*step*/) const {
    return absl::UnimplementedError("The sink cannot tell what it holds.");
  }

  // Called before a session's first Write. The sink should discard what it holds for `first_step`
  // and later steps, which comes from training that was lost. Write may still add summaries to the
  // step before `first_step`.
  virtual absl::Status Start(int64_t /*first_step*/) { return absl::OkStatus(); }

  // Writes summaries for `step`, in a way that survives a kill of the process. Steps never
  // decrease, and no name is repeated within a step. A Write that fails should keep none of its
  // summaries, because it will be retried.
  virtual absl::Status Write(int64_t step, const Summaries& summaries) = 0;

  // Makes everything written so far durable. It is called before each checkpoint, after several MiB
  // of summaries, and at the end of a session that has not failed. More writes may follow.
  virtual absl::Status Flush() { return absl::OkStatus(); }

  // How a session has ended.
  struct Ending {
    enum class Outcome : uint8_t { kFinished, kPreempted, kFailed };
    Outcome outcome = Outcome::kFinished;
    bool has_trained = false;  // Whether the session has made a step.
  };
  // Called last in each session whose Open has succeeded, unless the process is killed. It comes
  // after the final save, and an exception is only logged. A job that has failed ends its processes
  // within a few seconds, so do not wait long then.
  virtual void Close(const Ending& /*ending*/) {}
};
// A list of sinks, each of which receives every summary.
using Sinks = std::vector<std::shared_ptr<Sink>>;

// Returns a sink that writes scalars and text as lines of `log`, which must outlive it.
std::shared_ptr<Sink> TerminalSink(Logger& log);

// Returns a sink that writes one JSON object for each step, such as `{"step":100,"loss":0.25}`. A
// scalar that is not finite becomes null. A histogram is written as its count, min, max and mean,
// and an image as its size.
//
// Only valid UTF-8 is stored. An invalid name is escaped, as in "caf\xe9", and invalid bytes in
// text become U+FFFD.
std::shared_ptr<Sink> JsonLinesSink(std::filesystem::path file);

// Returns a sink that writes TensorBoard events to `directory`, in a new file for each Sink::Start.
// It treats invalid UTF-8 as JsonLinesSink does.
std::shared_ptr<Sink> TensorBoardSink(std::filesystem::path directory);

}  // namespace convoy
