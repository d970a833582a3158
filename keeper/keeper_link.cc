#include "keeper/internal/keeper_link.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "control/internal/awake_clock.h"
#include "control/internal/control_channel.h"
#include "core/internal/activity.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr absl::Duration kTimeToReply = absl::Seconds(10);
constexpr absl::Duration kFirstTimeToConnect = absl::Milliseconds(500);
constexpr absl::Duration kLastTimeToConnect = absl::Seconds(4);

absl::Status CheckNotInterrupted(const KeeperCaller& caller) {
  return caller.interrupt ? caller.interrupt->reason() : absl::OkStatus();
}

}  // namespace

// Dial cannot be interrupted, so it gets little time at first.
absl::StatusOr<std::shared_ptr<KeeperLink>> KeeperLink::Open(const std::string& name,
                                                             const std::string& ticket,
                                                             KeeperCaller caller) {
  for (absl::Duration time = kFirstTimeToConnect; time <= kLastTimeToConnect; time *= 2) {
    CONVOY_RETURN_IF_ERROR(CheckNotInterrupted(caller));
    ActivityScope::Progress();
    absl::StatusOr<Link> link = Dial(ticket, time);
    if (link.ok()) return std::make_shared<KeeperLink>(name, *std::move(link), std::move(caller));
  }
  return absl::InternalError(name + " cannot be reached");
}

absl::StatusOr<wire::KeeperReply> KeeperLink::Ask(wire::KeeperRequest request) {
  Post(std::move(request));
  CONVOY_RETURN_IF_ERROR(Drain());
  return std::move(last_reply_);
}

void KeeperLink::Post(wire::KeeperRequest request) {
  if (is_broken()) return;
  request.set_attempt(caller_.attempt);
  link_.Send(request.SerializeAsString());
  ++unanswered_;
}

absl::Status KeeperLink::Drain(int most_unanswered) {
  for (; !is_broken() && unanswered_ > most_unanswered; --unanswered_) {
    error_ = Failure::From(ReceiveReply());
  }
  return error_.ToStatus();
}

absl::Status KeeperLink::ReceiveReply() {
  constexpr absl::Duration kTick = absl::Milliseconds(50);
  AwakeClock clock;
  std::optional<std::string> bytes = link_.Receive();
  for (; !bytes; bytes = link_.Receive()) {
    CONVOY_RETURN_IF_ERROR(CheckNotInterrupted(caller_));
    if (!link_.open()) return absl::InternalError(name_ + " has ended");
    if (clock.Now() > kTimeToReply) return absl::InternalError(name_ + " does not answer");
    ActivityScope::Progress();
    std::vector<pollfd> interests = {link_.interest()};
    WaitForAny(interests, kTick);
  }
  if (!last_reply_.ParseFromString(*bytes)) {
    return absl::InternalError(name_ + " has sent a reply that cannot be read");
  }
  return {static_cast<absl::StatusCode>(last_reply_.error_code()), last_reply_.error()};
}

}  // namespace convoy
