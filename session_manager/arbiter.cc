#include "session_manager/arbiter.h"

#include <utility>

#include "core/errors.h"

namespace convoy {

using Type = ControlMessage::Type;

void Arbiter::Handle(const ControlMessage& message) {
  if (over_ || message.attempt != attempt_) return;
  if (message.type == Type::kFailed && encoded_verdict_.empty()) {
    encoded_verdict_ = message.payload;
    Announce(Type::kVerdict, encoded_verdict_);
  } else if (message.type == Type::kWantsToRetry && ++ranks_retrying_ == ranks_ && !deadline_) {
    Announce(Type::kRetry);
    ++attempt_;
    encoded_verdict_.clear();
    ranks_retrying_ = 0;
  } else if (message.type == Type::kLeaving) {
    if (++ranks_leaving_ == 1) {
      common_text_ = message.payload;
      deadline_ = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(kLeavingGrace);
      Announce(Type::kNoRetry);
    }
    if (message.payload != common_text_) common_text_.clear();
    if (ranks_leaving_ == ranks_) EndJob();
  }
}

void Arbiter::CheckDeadline() {
  if (!over_ && deadline_ && std::chrono::steady_clock::now() >= *deadline_) EndJob();
}

void Arbiter::Announce(Type type, std::string payload) {
  const std::string bytes = ControlMessage{type, attempt_, std::move(payload)}.Encode();
  // The chief last: once it hears that the job is over, its process may end.
  for (int rank = ranks_ - 1; rank >= 0; --rank) channel_.Send(rank, bytes);
}

void Arbiter::EndJob() {
  over_ = true;
  // An error that every rank ran into by itself, such as a bad flag, is no one rank's fault.
  const bool unanimous = ranks_leaving_ == ranks_ && !common_text_.empty();
  log_.Error(unanimous ? common_text_ : std::string(DecodeStatus(encoded_verdict_).message()));
  Announce(Type::kOver);
}

}  // namespace convoy
