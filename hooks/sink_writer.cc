#include "hooks/sink_writer.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "session_manager/no_collectives.h"

namespace convoy {

SinkWriter::SinkWriter(Job& job, const Sinks& sinks, int64_t first_step)
    : job_(job), sinks_(job.is_chief() ? sinks : Sinks()), first_step_(first_step) {
  std::erase(sinks_, nullptr);
}

template <typename Call>
void SinkWriter::ForEachSink(const Call& call) {
  const NoCollectives alone(job_, "a sink runs on the chief alone. Reduce in a hook.");
  std::erase_if(sinks_, [&](const std::shared_ptr<Sink>& sink) {
    const absl::Status status = CatchExceptions([&] { return call(*sink); });
    if (!status.ok()) {
      job_.log().Warning(
          absl::StrCat("Going on without a sink for metrics, which failed: ", status.message()));
    }
    return !status.ok();
  });
}

void SinkWriter::Start() {
  if (std::exchange(started_, true)) return;
  ForEachSink([this](Sink& sink) { return sink.Start(first_step_); });
}

void SinkWriter::Write(int64_t step, Summaries summaries) {
  if (step < first_step_ || sinks_.empty()) return;
  if (std::exchange(step_, step) != step) written_.clear();
  std::erase_if(summaries, [&](const Summary& summary) {
    if (written_.insert(summary.name).second) return false;
    if (repeated_.insert(summary.name).second) {
      job_.log().Warning(absl::StrCat("'", summary.name, "' is logged twice in step ", step,
                                      ", and the sinks keep the first. Give each its own name."));
    }
    return true;
  });
  if (summaries.empty()) return;
  Start();
  ForEachSink([&](Sink& sink) { return sink.Write(step, summaries); });
}

void SinkWriter::Flush() {
  if (started_) ForEachSink([](Sink& sink) { return sink.Flush(); });
}

}  // namespace convoy
