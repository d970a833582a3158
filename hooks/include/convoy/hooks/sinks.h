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
class Sink {
 public:
  virtual ~Sink() = default;

  struct Held {
    std::optional<int64_t> step;  // Nothing if the sink holds none.
    std::set<std::string> names;
  };
  // Before Start: the last step up to `step` that earlier processes wrote, and its names. With it a
  // restarted FollowRun goes on where it was, and a final evaluation that a kill cut short is
  // written by the next start.
  virtual absl::StatusOr<Held> LastUpTo(int64_t /*step*/) const {
    return absl::UnimplementedError("The sink cannot tell what it holds.");
  }

  // Before a session's first Write. What the sink holds of `first_step` and later steps is from
  // training that was lost, and no longer counts. Write may still add to the step before.
  virtual absl::Status Start(int64_t /*first_step*/) { return absl::OkStatus(); }

  // Steps never fall, and a step has each name once. What is written must survive a kill.
  virtual absl::Status Write(int64_t step, const Summaries& summaries) = 0;

  // At the end of a session that has not failed.
  virtual absl::Status Flush() { return absl::OkStatus(); }
};
using Sinks = std::vector<std::shared_ptr<Sink>>;

// Scalars and text, as lines of the log. `log` must outlive the sink.
std::shared_ptr<Sink> TerminalSink(Logger& log);

// One JSON object for each step: {"step":100,"loss":0.25}. A scalar that is not finite is null; a
// histogram gives its count, min, max and mean, and an image its size.
std::shared_ptr<Sink> JsonLinesSink(std::filesystem::path file);

// A new event file in `directory` for each Start.
std::shared_ptr<Sink> TensorBoardSink(std::filesystem::path directory);

}  // namespace convoy
