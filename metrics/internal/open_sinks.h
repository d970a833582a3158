// Pairs each successful Sink::Open with one Sink::Close.
#pragma once

#include "convoy/hooks/sinks.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// Any rank may have one, but only the chief's calls the sinks. It borrows `job`, which must outlive
// it. Not thread-safe.
class OpenSinks {
 public:
  explicit OpenSinks(Job& job) : job_(job) {}

  // Opens the sinks in order, and stops at the first error. Call Close even then.
  absl::Status Open(const Sinks& sinks, const RunRecord& run);
  // Closes those that are open. It logs their exceptions, and throws none.
  void Close(const Sink::Ending& ending);

 private:
  Job& job_;
  Sinks open_;
};

}  // namespace convoy
