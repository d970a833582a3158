#include "control/internal/watchdog.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/internal/failure.h"

namespace convoy {
namespace {

using Kind = Failure::Kind;

// A rank that is silent for this long has missed several pulses. It has not failed yet, but no
// longer counts as answering.
constexpr absl::Duration kQuiet = absl::Milliseconds(800);
constexpr absl::Duration kShortestSilenceLimit = absl::Seconds(1);
// The extra time to wait before a verdict when a silent rank may yet turn out to be the cause.
constexpr absl::Duration kBenefitOfDoubt = absl::Milliseconds(1500);

std::string ShortList(std::vector<std::string> items) {
  constexpr size_t kMost = 8;
  if (items.size() > kMost) {
    const size_t more = items.size() - kMost;
    items.resize(kMost);
    items.push_back(absl::StrCat("and ", more, " more"));
  }
  return absl::StrJoin(items, ", ");
}

std::string ListRanks(const std::vector<int>& ranks) {
  std::vector<std::string> numbers;
  numbers.reserve(ranks.size());
  for (const int rank : ranks) numbers.push_back(absl::StrCat(rank));
  return absl::StrCat(ranks.size() == 1 ? "rank " : "ranks ", ShortList(std::move(numbers)));
}

}  // namespace

absl::Duration Watchdog::Rank::Silence(absl::Duration now) const {
  return now -
         std::min({heard.value_or(now), agent_heard.value_or(now), stopped_since.value_or(now)});
}

absl::Duration Watchdog::Rank::ProgressLimit() const {
  return beat.training ? beat.hang_timeout : beat.startup_timeout;
}

Watchdog::Watchdog(int ranks, const JobSettings& settings, std::string host)
    : host_(std::move(host)),
      ranks_(ranks, Rank{.host = "an unknown host",
                         .beat = {.hang_timeout = settings.hang_timeout,
                                  .startup_timeout = settings.startup_timeout}}) {}

void Watchdog::Hear(int rank, Heartbeat beat, absl::Duration now) {
  Rank& known = ranks_[rank];
  if (!known.heard || beat.progress != known.beat.progress ||
      beat.training != known.beat.training) {
    known.progressed = now;
  }
  known.beat = std::move(beat);
  known.heard = now;
}

void Watchdog::HearAgent(int rank, bool rank_is_stopped, absl::Duration now) {
  Rank& known = ranks_[rank];
  known.agent_heard = now;
  known.stopped_since =
      rank_is_stopped ? std::optional(known.stopped_since.value_or(now)) : std::nullopt;
}

bool Watchdog::AnyIsSaving() const {
  return std::ranges::any_of(ranks_, [](const Rank& rank) { return rank.beat.saving; });
}

absl::Duration Watchdog::SilenceLimit(int rank) const {
  return std::max(ranks_[rank].beat.hang_timeout, kShortestSilenceLimit);
}

std::optional<Failure> Watchdog::Check(absl::Duration now) const {
  if (auto verdict = CheckSilence(now)) return verdict;
  if (auto verdict = CheckProgress(now)) return verdict;
  return CheckDeadlock(now);
}

std::optional<Failure> Watchdog::CheckSilence(absl::Duration now, absl::Duration margin) const {
  for (int rank = 0; rank < size(); ++rank) {
    if (ranks_[rank].Silence(now) > SilenceLimit(rank) + margin) return BlameSilent(rank, now);
  }
  return std::nullopt;
}

Failure Watchdog::BlameSilent(int rank, absl::Duration now) const {
  const Rank& culprit = ranks_[rank];
  const std::string limit = absl::FormatDuration(SilenceLimit(rank));
  std::set<std::string> answering = {host_};
  for (const Rank& other : ranks_) {
    const auto last = other.agent_heard ? other.agent_heard : other.heard;
    if (last && now - *last < kQuiet) answering.insert(other.host);
  }
  if (answering.contains(culprit.host)) {
    return Blame(Kind::kHang, rank,
                 absl::StrCat("the process has not answered for ", limit, ". It is stopped",
                              culprit.stopped_since ? " by a signal." : " or frozen."));
  }

  std::vector<int> lost;
  std::vector<int> others;
  for (int r = 0; r < size(); ++r)
    (answering.contains(ranks_[r].host) ? others : lost).push_back(r);
  // Without an agent, a stopped rank that is alone on its host cannot be told from a lost host.
  const bool may_be_stopped = !culprit.agent_heard && lost.size() == 1;
  Failure verdict = Blame(may_be_stopped ? Kind::kHang : Kind::kLostHost, rank,
                          absl::StrCat("no answer for ", limit, " from ", ListHosts(lost), ". ",
                                       may_be_stopped ? "The process is stopped, or that" : "That",
                                       " side is down, or the network is cut between it and ",
                                       others.empty() ? host_ : ListHosts(others), "."));
  verdict.lost_ranks = std::move(lost);
  return verdict;
}

std::optional<Failure> Watchdog::CheckProgress(absl::Duration now) const {
  const bool any_quiet =
      std::ranges::any_of(ranks_, [&](const Rank& rank) { return rank.Silence(now) > kQuiet; });
  const absl::Duration margin = any_quiet ? kBenefitOfDoubt : absl::ZeroDuration();
  std::vector<int> stalled;
  bool overdue = false;
  for (int r = 0; r < size(); ++r) {
    // Measure up to the rank's last heartbeat, since what it has done after that is unknown.
    const absl::Duration idle = ranks_[r].heard.value_or(now) - ranks_[r].progressed;
    if (ranks_[r].beat.waiting || idle < ranks_[r].ProgressLimit() / 2) continue;
    stalled.push_back(r);
    overdue |= idle > ranks_[r].ProgressLimit() + margin;
  }
  if (!overdue) return std::nullopt;

  const auto first = std::ranges::min_element(
      stalled, {}, [this](int r) { return ranks_[r].progressed + ranks_[r].ProgressLimit(); });
  const int rank = *first;
  stalled.erase(first);
  const Rank& culprit = ranks_[rank];
  const std::string limit = absl::FormatDuration(culprit.ProgressLimit());
  if (!culprit.heard) {
    return Blame(Kind::kHang, rank,
                 absl::StrCat("has not joined the job within ", limit,
                              ". If it is only slow, raise the start-up timeout."));
  }
  return Blame(
      Kind::kHang, rank,
      absl::StrCat("no progress for ", limit,
                   stalled.empty() ? "" : absl::StrCat(" (nor lately on ", ListRanks(stalled), ")"),
                   ". If it is only slow, raise the ", culprit.beat.training ? "hang" : "start-up",
                   " timeout, or call Job::Progress there."));
}

std::optional<Failure> Watchdog::CheckDeadlock(absl::Duration now) const {
  if (!std::ranges::all_of(ranks_, [&](const Rank& rank) {
        return rank.beat.waiting && *rank.heard - rank.progressed > rank.ProgressLimit() &&
               now - rank.progressed > rank.ProgressLimit() + kBenefitOfDoubt;
      })) {
    return std::nullopt;
  }
  std::vector<int> all(size());
  std::iota(all.begin(), all.end(), 0);
  const Rank& chief = ranks_.front();
  const auto elsewhere = std::ranges::find_if(
      ranks_, [&](const Rank& rank) { return rank.beat.place != chief.beat.place; });
  const std::string other_place =
      elsewhere == ranks_.end()
          ? "). "
          : absl::StrCat("; rank ", elsewhere - ranks_.begin(), ": ", elsewhere->beat.place,
                         "). If those are different groups, make the ranks call their groups' "
                         "collectives in the same order. Otherwise ");
  return Failure{.kind = Kind::kHang,
                 .code = absl::StatusCode::kDeadlineExceeded,
                 .step = chief.beat.step >= 0 ? std::optional(chief.beat.step) : std::nullopt,
                 .cause = absl::StrCat(
                     "Every rank answers, but all have waited for each other for ",
                     absl::FormatDuration(chief.ProgressLimit()), " (rank 0: ", chief.beat.place,
                     other_place, "MPI passes no data between ", ListHosts(all),
                     ". Check that network, with convoy doctor.")};
}

Failure Watchdog::Blame(Kind kind, int rank, absl::string_view cause) const {
  const Rank& culprit = ranks_[rank];
  Failure verdict{.kind = kind,
                  .scope = Failure::Scope::kRank,
                  .code = kind == Kind::kHang ? absl::StatusCode::kDeadlineExceeded
                                              : absl::StatusCode::kInternal,
                  .rank = rank,
                  .host = culprit.host,
                  .place = culprit.beat.place,
                  .cause = std::string(cause)};
  // A rank that is gone may have advanced after its last heartbeat, as far as the step at which the
  // other ranks now wait.
  int64_t step = culprit.beat.step;
  for (const Rank& other : ranks_) {
    if (other.beat.waiting && other.heard > culprit.heard &&
        (kind != Kind::kHang || other.heard > culprit.heard.value_or(absl::Duration()) + kQuiet)) {
      step = std::max(step, other.beat.step);
    }
  }
  if (step >= 0) verdict.step = step;
  // Omit the place if the rank was still making progress. Where it happened to be at its last
  // heartbeat would mislead.
  if (culprit.heard == culprit.progressed || step != culprit.beat.step) {
    verdict.place.clear();
  } else if (verdict.place.empty() && culprit.heard) {
    verdict.place = culprit.beat.training ? "between runs" : "outside training";
  }
  return verdict;
}

Failure Watchdog::BlameSlowest(absl::string_view cause) const {
  const auto slowest = std::ranges::min_element(ranks_, {}, [](const Rank& rank) {
    const bool only_waits = rank.beat.waiting && !rank.stopped_since;
    return std::pair(only_waits, only_waits ? *rank.heard : rank.progressed);
  });
  return Blame(Kind::kHang, static_cast<int>(slowest - ranks_.begin()), cause);
}

std::string Watchdog::ListHosts(const std::vector<int>& ranks) const {
  std::map<std::string, std::vector<int>> by_host;
  for (const int rank : ranks) by_host[ranks_[rank].host].push_back(rank);
  std::vector<std::string> hosts;
  hosts.reserve(by_host.size());
  for (const auto& [host, own] : by_host) {
    hosts.push_back(absl::StrCat(host, " (", ListRanks(own), ")"));
  }
  return ShortList(std::move(hosts));
}

}  // namespace convoy
