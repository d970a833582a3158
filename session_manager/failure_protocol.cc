#include "session_manager/failure_protocol.h"

#include <cstdlib>
#include <utility>

#include "core/errors.h"
#include "core/wait.h"

namespace convoy {
namespace {

using Type = ControlMessage::Type;

constexpr int kChief = 0;
constexpr absl::Duration kAnswerTimeout = absl::Seconds(10);

}  // namespace

FailureProtocol::FailureProtocol(World& world, Logger& log) : world_(world), log_(log) {
  if (world.placement().rank == kChief) {
    arbiter_.emplace(world.placement().size, world.control(), log);
  }
  listener_ = std::thread(&FailureProtocol::Listen, this);
}

FailureProtocol::~FailureProtocol() { StopListening(); }

std::shared_ptr<Cancellation> FailureProtocol::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void FailureProtocol::Report(const absl::Status& error) {
  std::shared_ptr<Cancellation> failure;
  {
    const std::scoped_lock lock(mutex_);
    failure = failure_;
    if (!std::exchange(reported_, true)) Send(kChief, Type::kFailed, EncodeStatus(error));
  }
  failure->Cancel(error);
}

absl::Status FailureProtocol::AwaitVerdict() {
  std::unique_lock lock(mutex_);
  WaitFor(changed_, lock, kAnswerTimeout, [this] { return !encoded_verdict_.empty() || over_; });
  return encoded_verdict_.empty() ? failure_->reason() : DecodeStatus(encoded_verdict_);
}

bool FailureProtocol::AskForRetry(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  const int32_t failed_attempt = attempt_;
  Send(kChief, Type::kWantsToRetry);
  WaitFor(changed_, lock, timeout, [&] { return attempt_ != failed_attempt || no_retry_; });
  return attempt_ != failed_attempt;
}

void FailureProtocol::Leave(const std::string& own_text) {
  std::unique_lock lock(mutex_);
  leaving_ = true;
  Send(kChief, Type::kLeaving, own_text);
  if (!WaitFor(changed_, lock, kLeavingGrace + kAnswerTimeout, [this] { return over_; })) {
    log_.Error(Prefix("The chief does not answer. ", failure_->reason()).message());
  }
}

void FailureProtocol::StopListening() {
  if (!listener_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    Send(world_.placement().rank, Type::kStopListening);
    over_ = no_retry_ = true;  // The channel is about to go; nothing more is sent.
  }
  listener_.join();
}

void FailureProtocol::Listen() {
  while (true) {
    if (const auto bytes = world_.control().Receive(absl::Milliseconds(100))) {
      const ControlMessage message = ControlMessage::Decode(*bytes);
      if (message.type == Type::kStopListening) return;
      if (arbiter_) arbiter_->Handle(message);
      Handle(message);
    }
    if (arbiter_) arbiter_->CheckDeadline();
  }
}

void FailureProtocol::Handle(const ControlMessage& message) {
  // Cancelled first and with no lock held: its callbacks may report, and whoever has the verdict
  // must find the attempt failed.
  if (message.type == Type::kVerdict) failure()->Cancel(DecodeStatus(message.payload));

  const std::scoped_lock lock(mutex_);
  if (message.type == Type::kVerdict) {
    encoded_verdict_ = message.payload;
  } else if (message.type == Type::kRetry) {
    ++attempt_;
    failure_ = std::make_shared<Cancellation>();
    encoded_verdict_.clear();
    reported_ = false;
  } else if (message.type == Type::kNoRetry) {
    no_retry_ = true;
  } else if (message.type == Type::kOver) {
    over_ = true;
    if (!leaving_ && world_.rank_is_process()) {
      // This rank is deep in a computation, or stuck, and not every launcher would end it.
      std::_Exit(ExitCode(DecodeStatus(encoded_verdict_)));
    }
  }
  changed_.notify_all();
}

void FailureProtocol::Send(int to, Type type, std::string payload) {
  if (over_ && type != Type::kStopListening) return;
  world_.control().Send(to, ControlMessage{type, attempt_, std::move(payload)}.Encode());
}

}  // namespace convoy
