#include "cli/held_signals.h"

#include <algorithm>
#include <array>

#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
constexpr size_t kBytesBetweenChecks = size_t{64} << 20;

}  // namespace

HeldSignals::HeldSignals() {
  // A write past `ulimit -f` then fails instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  sigemptyset(&held_);
  for (const int number : kEndingSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    // Leave alone a signal that is ignored, as SIGHUP is under nohup.
    if (action.sa_handler == SIG_DFL) sigaddset(&held_, number);
  }
  pthread_sigmask(SIG_BLOCK, &held_, nullptr);
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_UNBLOCK, &held_, nullptr); }

absl::Status HeldSignals::Check() const {
  sigset_t pending;
  sigpending(&pending);
  const bool interrupted = std::ranges::any_of(kEndingSignals, [&](int number) {
    return sigismember(&held_, number) == 1 && sigismember(&pending, number) == 1;
  });
  return interrupted ? absl::CancelledError("Interrupted by a signal") : absl::OkStatus();
}

absl::Status HeldSignals::Append(PendingFile& file, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    CONVOY_RETURN_IF_ERROR(Check());
    const size_t size = std::min(bytes.size(), kBytesBetweenChecks);
    CONVOY_RETURN_IF_ERROR(file.Append(bytes.first(size)));
    bytes = bytes.subspan(size);
  }
  return absl::OkStatus();
}

}  // namespace convoy
