#include "core/internal/failure.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "core/internal/failure.pb.h"
#include "core/internal/mutex.h"

namespace convoy {
namespace {

constexpr size_t kLongestCause = 64 << 10;

// The copies of a Status share one message buffer, so the buffer's address identifies them.
bool IsCopyOf(const absl::Status& status, const absl::Status& original) {
  return !status.message().empty() && status.message().data() == original.message().data();
}

Failure WithoutFields(const absl::Status& status) {
  Failure failure{.code = status.code(), .cause = std::string(status.message())};
  status.ForEachPayload([&](absl::string_view type_url, const absl::Cord& value) {
    failure.payloads.emplace(type_url, std::string(value));
  });
  return failure;
}

// Remembers which Failure each recent Status was made from. The fields cannot be a payload of the
// Status, since Abseil prints payloads wherever a program prints a Status or lets one be thrown.
//
// Equal failures share one entry, whichever rank they are from. A Status that outlives its entry
// keeps its code and its text, and counts as a new error if it is handed back to the library.
class IssuedStatuses {
 public:
  static IssuedStatuses& Get() {
    // It is never destroyed, since threads may use it while the process exits.
    static auto* const kInstance = new IssuedStatuses();
    return *kInstance;
  }

  absl::Status Issue(const Failure& failure, absl::Status status) {
    constexpr size_t kMostRemembered = 1024;
    const MutexLock lock(mutex_);
    const auto known = std::ranges::find(entries_, failure, &Entry::failure);
    if (known != entries_.end()) return known->status;
    if (entries_.size() == kMostRemembered) entries_.pop_back();
    entries_.push_front({failure, status});
    return status;
  }

  std::optional<Failure> Find(const absl::Status& status) {
    const MutexLock lock(mutex_);
    for (const Entry& entry : entries_) {
      if (IsCopyOf(status, entry.status)) return entry.failure;
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    Failure failure;
    absl::Status status;
  };

  Mutex mutex_;
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // The newest entry comes first.
};

const absl::Status& TheEndOfInput() {
  static const auto* const kStatus = new absl::Status(absl::OutOfRangeError("End of input"));
  return *kStatus;
}

const absl::Status& ThePreemption() {
  static const auto* const kStatus = new absl::Status(
      absl::CancelledError("Stopped by a signal or a time limit. Run it again to go on."));
  return *kStatus;
}

template <typename Change>
absl::Status ChangeError(const absl::Status& status, const Change& change) {
  if (status.ok() || IsEndOfInput(status) || IsPreempted(status)) return status;
  Failure failure = Failure::From(status);
  change(failure);
  return failure.ToStatus();
}

}  // namespace

absl::Status EndOfInput() { return TheEndOfInput(); }
bool IsEndOfInput(const absl::Status& status) { return IsCopyOf(status, TheEndOfInput()); }

absl::Status Preempted() { return ThePreemption(); }
bool IsPreempted(const absl::Status& status) { return IsCopyOf(status, ThePreemption()); }

Failure Failure::From(const absl::Status& status) {
  if (status.ok()) return {.code = absl::StatusCode::kOk};
  if (std::optional<Failure> known = IssuedStatuses::Get().Find(status)) return *std::move(known);
  Failure failure = WithoutFields(status);
  if (IsEndOfInput(status)) failure.kind = Kind::kEndOfInput;
  if (IsPreempted(status)) failure.kind = Kind::kPreempted;
  return failure;
}

absl::Status Failure::ToStatus() const {
  if (ok()) return absl::OkStatus();
  if (kind == Kind::kEndOfInput) return EndOfInput();
  if (kind == Kind::kPreempted) return Preempted();
  absl::Status status(code, ToString());
  for (const auto& [type_url, value] : payloads) status.SetPayload(type_url, absl::Cord(value));
  if (*this == WithoutFields(status)) return status;
  return IssuedStatuses::Get().Issue(*this, std::move(status));
}

std::string Failure::ToString() const {
  if (scope != Scope::kRank) return cause;
  std::string text = absl::StrCat("rank ", rank.value_or(0), " on ", host);
  if (step) absl::StrAppend(&text, ", step ", *step);
  if (!place.empty()) absl::StrAppend(&text, ", ", place);
  return absl::StrCat(text, ": ", cause);
}

Failure Failure::FromWire(const wire::Failure& message) {
  const bool is_known = message.kind() <= static_cast<uint32_t>(Kind::kPreempted);
  Failure failure{
      .kind = is_known ? static_cast<Kind>(message.kind()) : Kind::kError,
      .scope = static_cast<Scope>(std::min(message.scope(), static_cast<uint32_t>(Scope::kJob))),
      .host = std::string(message.host()),
      .place = std::string(message.place()),
      .cause = std::string(message.cause()),
      .is_echo = message.is_echo(),
      .forbids_restart = message.forbids_restart(),
      .lost_ranks = {message.lost_ranks().begin(), message.lost_ranks().end()}};
  if (message.code() != 0) failure.code = static_cast<absl::StatusCode>(message.code());
  if (message.has_rank()) failure.rank = message.rank();
  if (message.has_step()) failure.step = message.step();
  for (const auto& payload : message.payloads()) {
    failure.payloads.emplace(payload.type_url(), payload.value());
  }
  return failure;
}

void Failure::ToWire(wire::Failure& message) const {
  message.set_kind(static_cast<uint32_t>(kind));
  message.set_scope(static_cast<uint32_t>(scope));
  message.set_code(static_cast<int32_t>(code));
  if (rank) message.set_rank(*rank);
  message.set_host(host);
  if (step) message.set_step(*step);
  message.set_place(place.substr(0, kLongestCause));
  message.set_cause(cause.substr(0, kLongestCause));
  message.set_is_echo(is_echo);
  message.set_forbids_restart(forbids_restart);
  for (const int lost : lost_ranks) message.add_lost_ranks(lost);
  size_t payload_bytes = 0;
  for (const auto& [type_url, value] : payloads) {
    payload_bytes += type_url.size() + value.size();
    if (payload_bytes > kLongestCause) break;
    wire::Failure::Payload& payload = *message.add_payloads();
    payload.set_type_url(type_url);
    payload.set_value(value);
  }
}

absl::Status Locate(const absl::Status& status, const Location& location) {
  return ChangeError(status, [&](Failure& failure) {
    if (failure.scope != Failure::Scope::kUnknown) return;
    failure.scope = Failure::Scope::kRank;
    failure.rank = location.rank;
    failure.host = location.host;
    failure.step = location.step;
    failure.place = location.place;
  });
}

bool IsLocated(const absl::Status& status) {
  return Failure::From(status).scope != Failure::Scope::kUnknown;
}

absl::Status OfWholeJob(const absl::Status& status) {
  return ChangeError(status, [](Failure& failure) {
    if (failure.scope == Failure::Scope::kUnknown) failure.scope = Failure::Scope::kJob;
  });
}

absl::Status AsEcho(const absl::Status& status) {
  return ChangeError(status, [](Failure& failure) { failure.is_echo = true; });
}

absl::Status WithoutRestart(const absl::Status& status) {
  return ChangeError(status, [](Failure& failure) { failure.forbids_restart = true; });
}

absl::Status Prefix(absl::string_view prefix, const absl::Status& status) {
  return ChangeError(
      status, [&](Failure& failure) { failure.cause = absl::StrCat(prefix, failure.cause); });
}

bool IsRetryable(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsUnavailable(status);
}

}  // namespace convoy
