#include "hooks/sink_writer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/macros.h"
#include "session_manager/no_collectives.h"

namespace convoy {
namespace {

absl::Status UnlessUnimplemented(const absl::Status& status) {
  return absl::IsUnimplemented(status) ? absl::OkStatus() : status;
}

}  // namespace

absl::Status SinkWriter::Target::Start() {
  return std::exchange(started, true) ? absl::OkStatus() : sink->Start(first_step.value_or(0));
}

absl::Status SinkWriter::Target::Write(int64_t step, const Summaries& summaries) {
  if (!first_step) first_step = step;
  Summaries missing;
  if (held_before && step == *first_step - 1) {
    std::ranges::copy_if(summaries, std::back_inserter(missing),
                         [&](const Summary& one) { return !held_before->contains(one.name); });
  }
  const Summaries& news = step >= *first_step ? summaries : missing;
  if (news.empty()) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(Start());
  return sink->Write(step, news);
}

SinkWriter::SinkWriter(Job& job, const Sinks& sinks, std::optional<int64_t> first_step)
    : job_(job) {
  for (const auto& sink : sinks) {
    if (sink && job.is_chief()) targets_.push_back({.sink = sink, .first_step = first_step});
  }
}

template <typename Call>
void SinkWriter::ForEachTarget(const Call& call) {
  const NoCollectives alone(job_, "a sink runs on the chief alone. Reduce in a hook.");
  for (auto target = targets_.begin(); target != targets_.end();) {
    const absl::Status status = CatchExceptions([&] { return call(*target); });
    if (!status.ok()) {
      job_.log().Warning(
          absl::StrCat("Going on without a sink for metrics, which failed: ", status.message()));
    }
    target = status.ok() ? target + 1 : targets_.erase(target);
  }
}

std::optional<int64_t> SinkWriter::GoOnUpTo(int64_t step) {
  std::optional<int64_t> least;
  ForEachTarget([&](Target& target) {
    const absl::StatusOr<Sink::Held> held = target.sink->LastUpTo(step);
    if (!held.ok()) return UnlessUnimplemented(held.status());
    const int64_t last = held->step.value_or(-1);
    target.first_step = last + 1;
    least = std::min(least.value_or(last), last);
    return absl::OkStatus();
  });
  return least >= 0 ? least : std::nullopt;
}

void SinkWriter::CompleteStepBefore() {
  ForEachTarget([](Target& target) {
    if (target.held_before || !target.first_step) return absl::OkStatus();
    const int64_t step = *target.first_step - 1;
    const absl::StatusOr<Sink::Held> held = target.sink->LastUpTo(step);
    if (!held.ok()) return UnlessUnimplemented(held.status());
    target.held_before = held->step == step ? held->names : std::set<std::string>();
    return absl::OkStatus();
  });
}

void SinkWriter::Start() {
  if (std::ranges::all_of(targets_, &Target::started)) return;
  ForEachTarget([](Target& target) { return target.Start(); });
}

void SinkWriter::Write(int64_t step, Summaries summaries) {
  if (targets_.empty()) return;
  if (std::exchange(step_, step) != step) written_.clear();
  std::erase_if(summaries, [&](const Summary& summary) {
    if (written_.insert(summary.name).second) return false;
    if (repeated_.insert(summary.name).second) {
      job_.log().Warning(absl::StrCat("'", summary.name, "' is logged twice in step ", step,
                                      ", and the sinks keep the first. Give each its own name."));
    }
    return true;
  });
  ForEachTarget([&](Target& target) { return target.Write(step, summaries); });
}

void SinkWriter::Flush() {
  ForEachTarget(
      [](Target& target) { return target.started ? target.sink->Flush() : absl::OkStatus(); });
}

}  // namespace convoy
