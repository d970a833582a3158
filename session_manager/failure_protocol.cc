#include "session_manager/failure_protocol.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/awake_clock.h"
#include "core/errors.h"
#include "core/this_host.h"
#include "core/wait.h"
#include "session_manager/arbiter_thread.h"

namespace convoy {
namespace {

constexpr absl::Duration kAnswerTimeout = absl::Seconds(10);
constexpr size_t kLongestError = 64 << 10;

}  // namespace

FailureProtocol::FailureProtocol(ControlEnds ends, Options options)
    : options_(std::move(options)), links_(std::move(ends.links)), alarm_(eventfd(0, EFD_CLOEXEC)) {
  SendToAll(Pack(Say::kHello, kControlVersion, options_.rank, HostName()));
  SendHeartbeat();
  if (ends.hub) {
    arbiter_ = std::make_unique<ArbiterThread>(
        options_.rank == 0 ? Arbiter::Seat::kChief : Arbiter::Seat::kDeputy, options_.size,
        std::move(ends.hub), *vitals(), *options_.log, options_.rank_is_process);
  }
  listener_ = std::jthread([this](const std::stop_token& stop) { Listen(stop); });
}

FailureProtocol::~FailureProtocol() { StopListening(); }

std::shared_ptr<Cancellation> FailureProtocol::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void FailureProtocol::ShareVitals() {
  const std::scoped_lock lock(mutex_);
  SendHeartbeat();
}

void FailureProtocol::Report(const absl::Status& error) {
  std::shared_ptr<Cancellation> failure;
  {
    const std::scoped_lock lock(mutex_);
    failure = failure_;
    if (!std::exchange(reported_, true)) {
      SendHeartbeat();
      Send(Pack(Say::kFailed, round_, EncodeStatus(error).substr(0, kLongestError)));
    }
  }
  failure->Cancel(error);
}

absl::Status FailureProtocol::AwaitVerdict() {
  const ActivityScope scope(*vitals()->activity(), Activity::kCollectiveWait, "the verdict");
  std::unique_lock lock(mutex_);
  WaitFor(changed_, lock, kAnswerTimeout, [this] { return !encoded_verdict_.empty() || over_; });
  return encoded_verdict_.empty() ? failure_->reason() : DecodeStatus(encoded_verdict_);
}

bool FailureProtocol::AskForRetry(absl::Duration timeout) {
  const ActivityScope scope(*vitals()->activity(), Activity::kCollectiveWait, "a recovery");
  std::unique_lock lock(mutex_);
  const int failed_round = round_;
  Send(Pack(Say::kWantsToRetry, round_));
  WaitFor(changed_, lock, timeout, [&] { return round_ != failed_round || no_retry_; });
  return round_ != failed_round;
}

void FailureProtocol::Leave(const std::string& own_text) {
  const ActivityScope scope(*vitals()->activity(), Activity::kCollectiveWait, "the verdict");
  std::unique_lock lock(mutex_);
  leaving_ = true;
  SendHeartbeat();
  Send(Pack(Say::kLeaving, round_, own_text.substr(0, kLongestError)));
  WaitFor(changed_, lock, kLeavingGrace + kAnswerTimeout, [this] { return over_; });
  // The arbiter does not answer, or had already seen the others finish.
  if (!over_ || encoded_verdict_.empty()) options_.log->Error(failure_->reason().message());
}

absl::Status FailureProtocol::Complete(bool preempted) {
  std::unique_lock lock(mutex_);
  leaving_ = true;
  SendHeartbeat();
  // The chief's word alone counts, so that its last heartbeat is in the record.
  if (options_.rank == 0) Send(Pack(Say::kFinished, preempted));
  const ActivityScope scope(*vitals()->activity(), Activity::kCollectiveWait, "the end of the job");
  changed_.wait(lock, [this] { return over_; });
  return encoded_verdict_.empty() ? absl::OkStatus() : DecodeStatus(encoded_verdict_);
}

void FailureProtocol::StopListening() {
  if (!listener_.joinable()) return;
  listener_.request_stop();
  eventfd_write(alarm_.get(), 1);
  listener_.join();
  arbiter_.reset();
  const std::scoped_lock lock(mutex_);
  over_ = no_retry_ = true;
  links_.clear();
}

void FailureProtocol::Listen(const std::stop_token& stop) {
  AwakeClock clock;
  absl::Duration last_heard;
  absl::Duration silence_limit = vitals()->settings().hang_timeout;
  while (!stop.stop_requested()) {
    for (const std::string& bytes : Receive()) {
      ControlMessage message(bytes);
      last_heard = clock.Now();
      if (message.type() == Say::kPulse) silence_limit = message.Next<absl::Duration>();
      Handle(message);
      if (message.type() == Say::kOver) return;
    }
    std::unique_lock lock(mutex_);
    if (std::ranges::none_of(links_, &Link::open) ||
        clock.Now() - last_heard > silence_limit + kOrphanMargin) {
      lock.unlock();
      const absl::Status cut_off = Locate(
          absl::DeadlineExceededError("cut off from the rest of the job, so this rank ends."),
          {options_.rank, HostName(), vitals()->step()});
      options_.log->Error(cut_off.message());
      End(cut_off);
      return;
    }
  }
}

std::vector<std::string> FailureProtocol::Receive() {
  std::vector<pollfd> interests = {{.fd = alarm_.get(), .events = POLLIN}};
  std::unique_lock lock(mutex_);
  for (const Link& link : links_) interests.push_back(link.interest());
  lock.unlock();
  WaitForAny(interests, kPulseInterval);

  lock.lock();
  std::vector<std::string> messages;
  for (Link& link : links_) {
    while (auto message = link.Receive()) messages.push_back(*std::move(message));
  }
  return messages;
}

void FailureProtocol::Handle(ControlMessage message) {
  if (message.type() == Say::kOver) {
    End(DecodeStatus(message.Next<std::string>()));
    return;
  }
  if (message.type() == Say::kPreempt) vitals()->AskToPreempt();
  if (message.type() == Say::kSave) vitals()->AskToSave();
  // Cancelled first and with no lock held: its callbacks may report, and whoever has the verdict
  // must find the round failed.
  const auto verdict = message.type() == Say::kVerdict ? message.Next<std::string>() : "";
  if (!verdict.empty()) failure()->Cancel(DecodeStatus(verdict));

  const std::scoped_lock lock(mutex_);
  if (message.type() == Say::kPulse) {
    SendHeartbeat();
  } else if (message.type() == Say::kVerdict) {
    encoded_verdict_ = verdict;
  } else if (message.type() == Say::kRetry) {
    ++round_;
    failure_ = std::make_shared<Cancellation>();
    encoded_verdict_.clear();
    reported_ = false;
  } else if (message.type() == Say::kNoRetry) {
    no_retry_ = true;
  }
  changed_.notify_all();
}

void FailureProtocol::End(const absl::Status& outcome) {
  std::unique_lock lock(mutex_);
  SendToAll(Pack(Say::kGoodbye));
  if (!outcome.ok()) {
    // This rank is deep in a computation, or stuck, and not every launcher would end it.
    if (!leaving_ && options_.rank_is_process) std::_Exit(ExitCode(outcome));
    lock.unlock();
    failure()->Cancel(outcome);
    lock.lock();
    if (encoded_verdict_.empty()) encoded_verdict_ = EncodeStatus(outcome);
  } else {
    encoded_verdict_.clear();
  }
  over_ = no_retry_ = true;
  changed_.notify_all();
}

void FailureProtocol::Send(const std::string& message) {
  if (!over_) links_.front().Send(message);
}

void FailureProtocol::SendToAll(const std::string& message) {
  for (Link& link : links_) link.Send(message);
}

void FailureProtocol::SendHeartbeat() {
  if (!over_) SendToAll(Pack(Say::kHeartbeat, vitals()->MakeHeartbeat()));
}

}  // namespace convoy
