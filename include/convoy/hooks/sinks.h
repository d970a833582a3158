// Where metrics and summaries go.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convoy/core/logger.h"
#include "convoy/monitored/summary.h"

namespace convoy {

// Called on the chief alone, from one thread. Making one touches no file.
//
// A method may return an error or throw. The same call is then made again later, and the calls that
// follow wait their turn, so a Write that fails should keep nothing of its summaries. If a sink
// still fails when the session closes, the session fails, after its last save. That checkpoint
// keeps what the sink lacks, for the next start.
class Sink {
 public:
  virtual ~Sink() = default;

  struct Held {
    std::optional<int64_t> step;  // Nothing if the sink holds none.
    std::set<std::string> names;
  };
  // Before Start: the last step up to `step` that earlier processes wrote, and its names. With it a
  // restarted FollowRun goes on where it was, and a final evaluation that a kill cut short is
  // written by the next start. A sink without it may be given steps again after a restart.
  virtual absl::StatusOr<Held> LastUpTo(int64_t /*step*/) const {
    return absl::UnimplementedError("The sink cannot tell what it holds.");
  }

  // Before a session's first Write. What the sink holds of `first_step` and later steps is from
  // training that was lost, and no longer counts. Write may still add to the step before.
  virtual absl::Status Start(int64_t /*first_step*/) { return absl::OkStatus(); }

  // Steps never fall, and a step has each name once. What is written must survive a kill.
  virtual absl::Status Write(int64_t step, const Summaries& summaries) = 0;

  // Makes all that was written durable. It is called before each checkpoint, after several MiB of
  // summaries, and at the end of a session that has not failed. More writes may follow.
  virtual absl::Status Flush() { return absl::OkStatus(); }
};
using Sinks = std::vector<std::shared_ptr<Sink>>;

// Scalars and text, as lines of the log. `log` must outlive the sink.
std::shared_ptr<Sink> TerminalSink(Logger& log);

// The two file sinks store only valid UTF-8. A name that is not valid is escaped, as in "caf\xe9",
// and in text the invalid bytes become U+FFFD.

// One JSON object for each step: {"step":100,"loss":0.25}. A scalar that is not finite is null; a
// histogram gives its count, min, max and mean, and an image its size.
std::shared_ptr<Sink> JsonLinesSink(std::filesystem::path file);

// A new event file in `directory` for each Start.
std::shared_ptr<Sink> TensorBoardSink(std::filesystem::path directory);

}  // namespace convoy
