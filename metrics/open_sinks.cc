#include "metrics/internal/open_sinks.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/internal/no_collectives.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr const char* kOpenedOnTheChief = "a sink is opened and closed on the chief alone.";

}  // namespace

absl::Status OpenSinks::Open(const Sinks& sinks, const RunRecord& run) {
  if (!job_.is_chief()) return absl::OkStatus();
  const NoCollectives alone(job_.communicator(), kOpenedOnTheChief);
  for (const auto& sink : sinks) {
    if (!sink) continue;
    CONVOY_RETURN_IF_ERROR(CatchExceptions([&] { return sink->Open(run); }));
    open_.push_back(sink);
  }
  return absl::OkStatus();
}

void OpenSinks::Close(const Sink::Ending& ending) {
  for (const auto& sink : std::exchange(open_, {})) {
    const NoCollectives alone(job_.communicator(), kOpenedOnTheChief);
    const absl::Status closed = CatchExceptions([&] { sink->Close(ending); });
    if (!closed.ok()) job_.log().Warning(absl::StrCat("A sink cannot close: ", closed.message()));
  }
}

}  // namespace convoy
