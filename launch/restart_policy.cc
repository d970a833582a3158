#include "launch/restart_policy.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace convoy {
namespace {

constexpr absl::Duration kLongestBackoff = absl::Minutes(1);
constexpr size_t kErrorsRemembered = 100;

}  // namespace

void RestartPolicy::NoteFailure(const Failure& verdict, const Reach& reach, bool is_hosts_fault) {
  if (NoteProgress(reach)) count_ = 0;
  if (++count_ == 1) first_ = verdict;
  last_ = verdict;
  why_hopeless_ = is_hosts_fault ? "" : Judge(verdict);
}

bool RestartPolicy::NoteProgress(const Reach& reach) {
  Reach& furthest = furthest_[reach.run];
  const int64_t computed = std::max(reach.computed, reach.saved);
  const bool is_progress = reach.saved > furthest.saved && computed > furthest.computed;
  furthest.saved = std::max(furthest.saved, reach.saved);
  furthest.computed = std::max(furthest.computed, computed);
  return is_progress;
}

std::string RestartPolicy::Judge(const Failure& verdict) {
  if (ExitCode(verdict.ToStatus()) == 2) return "the usage or the input is wrong";
  if (verdict.kind != Failure::Kind::kError || !verdict.step) return "";
  // The rank is ignored, because an error that all ranks meet is reported by whichever comes first.
  if (std::ranges::any_of(errors_, [&](const Failure& earlier) {
        return earlier.step == verdict.step && earlier.cause == verdict.cause;
      })) {
    return absl::StrCat("the same error came twice at step ", *verdict.step);
  }
  errors_.push_back(verdict);
  if (errors_.size() > kErrorsRemembered) errors_.pop_front();
  return "";
}

// The first failure is most likely a one-off, so it has no pause, unless a host has to come back.
absl::Duration RestartPolicy::Pause(bool lacks_hosts) const {
  const int doublings = count_ + (lacks_hosts ? 1 : -2);
  if (doublings < 0) return absl::ZeroDuration();
  return std::min(backoff_ * std::exp2(std::min(doublings, 32)),
                  std::max(kLongestBackoff, backoff_));
}

}  // namespace convoy
