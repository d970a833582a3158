#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "convoy/hooks/sinks.h"
#include "convoy/session_manager/job.h"

namespace convoy {

// One session's writing to its sinks, which keeps the promises that a Sink is made. It does nothing
// on the workers. A sink that fails is dropped with a warning, since training is worth more.
class SinkWriter {
 public:
  // The sinks have all the steps before `first_step` already, so those are ignored.
  SinkWriter(Job& job, const Sinks& sinks, int64_t first_step);

  // Starts the sinks, unless that has happened. Until then, no file is touched.
  void Start();
  void Write(int64_t step, Summaries summaries);
  void Flush();

 private:
  template <typename Call>
  void ForEachSink(const Call& call);

  Job& job_;
  Sinks sinks_;
  const int64_t first_step_;
  bool started_ = false;
  std::optional<int64_t> step_;
  std::set<std::string> written_;   // In that step.
  std::set<std::string> repeated_;  // Warned of already.
};

}  // namespace convoy
