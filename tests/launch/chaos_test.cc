// Strikes running jobs with seeded faults at seeded moments. CONVOY_CHAOS_FAULTS and
// CONVOY_CHAOS_SEED ask for more faults, and others.
#include <algorithm>
#include <array>
#include <iostream>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <set>

#include "absl/time/clock.h"
#include "core/internal/environment.h"
#include "core/internal/failure.h"
#include "tests/launch/hosts_test.h"

namespace convoy::test {
namespace {

class ChaosMpiTest : public SimulatedHostsTest {
 protected:
  // The share of all faults that a test deals out, or `in_ci` if no number is asked for.
  static int Faults(int percent, int in_ci) {
    const std::optional<int> asked = IntFromEnvironment("CONVOY_CHAOS_FAULTS");
    return asked ? ((*asked * percent) + 99) / 100 : in_ci;
  }

  enum class Blow : uint8_t {
    kKill,
    kFreeze,
    kHalt,  // The host dies with its memory, and stays down.
    kCut,   // The host lives on behind a dead link.
  };
  using Blows = std::vector<Blow>;

  // Deals `faults` faults to jobs with these flags. They come from `deck`, which is shuffled after
  // each pass, so that even a short test has every kind. An entry with two blows is two faults at
  // once.
  void RunWithFaults(const std::string& flags, std::vector<Blows> deck, int faults) {
    constexpr int kFaultsPerJob = 25;
    size_t next = 0;
    while (dealt_ < faults && !HasFailure()) {
      Begin(flags);
      const int end = std::min(faults, dealt_ + kFaultsPerJob);
      while (dealt_ < end && !HasFailure()) {
        if (next % deck.size() == 0) std::ranges::shuffle(deck, random_);
        Strike(deck[next++ % deck.size()]);
        // The next fault finds hosts still down, not yet probed, being taken back, or back in use.
        const uint64_t stage = Status().ranks == 1 ? 3 : random_() % 4;
        if (stage >= 1) MendHosts();
        if (stage >= 2) AwaitHosts(/*in_use=*/stage == 3);
      }
      if (!HasFailure()) End();
    }
    if (HasFailure()) std::cout << "The launcher said:\n" << launcher_->err();
    for (const auto& [what, count] : tally_) std::cout << count << ' ' << what << '\n';
  }

 private:
  struct Victim {
    int attempt = 0;
    int rank = 0;
    Blow blow = Blow::kKill;
    pid_t pid = 0;
    std::string host;
    int mended_in = std::numeric_limits<int>::max();  // The attempt in which the host came back.
  };

  static bool StrikesHost(Blow blow) { return blow == Blow::kHalt || blow == Blow::kCut; }

  // The job has no end, so that every fault finds it running. Many faults come before any progress.
  void Begin(const std::string& flags) {
    for (const char* name : {"run", "pids", "reference"})
      std::filesystem::remove_all(folder_ / name);
    std::filesystem::create_directory(folder_ / "pids");
    victims_.clear();
    judged_ = 0;
    launcher_.emplace(Launch(flags + " --hang-timeout 1.5 --max-restarts 1000",
                             "steps=1000000 save_every=25 save_ms=5 snapshot_ms=3 restore_ms=10"));
    ASSERT_TRUE(WaitUntil([&] { return Status().attempts > 0; }));
  }

  void End() {
    MendHosts();
    AwaitHosts(/*in_use=*/true);
    ASSERT_TRUE(WaitUntil([&] { return absl::StrContains(Diary(0, Status().attempts), "step"); }));
    kill(launcher_->pid(), SIGTERM);
    const ProcessResult result = launcher_->Wait();
    ASSERT_EQ(result.exit_code, 75);
    CheckVerdicts();
    tally_["restarts with more ranks"] += CountOccurrences(result.err, kGrows);
    // What was behind a dead link ends by itself, once it has missed the launcher for long enough.
    EXPECT_TRUE(WaitUntil([&] { return LeftoversOnHosts().empty(); }, std::chrono::seconds(20)))
        << ::testing::PrintToString(LeftoversOnHosts())
        << RunProcess({"find", folder_ / "tmp"}).out;
    ExpectTheBitsOfAnUndisturbedRun(Status().step);
  }

  std::string Diary(int rank, int attempt) const {
    const std::filesystem::path path = folder_ / "pids" / absl::StrCat(rank, ".", attempt);
    return std::filesystem::exists(path) ? ReadFile(path) : "";
  }
  std::vector<std::string> DiaryLines(int rank, int attempt) const {
    return absl::StrSplit(Diary(rank, attempt), '\n', absl::SkipEmpty());
  }

  // Chooses a different rank of the newest attempt for each blow, and waits until the first is in a
  // chosen phase. Returns nothing if another attempt begins first.
  std::vector<Victim> Aim(const Blows& blows) {
    const RunStatus status = Status();
    const int attempt = status.attempts;
    const auto wait_for = [&](const auto& condition) {
      bool holds = false;
      EXPECT_TRUE(WaitUntil([&] { return (holds = condition()) || Status().attempts > attempt; }));
      return holds;
    };
    std::vector<int> ranks(status.ranks);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::shuffle(ranks, random_);

    std::vector<Victim> victims;
    for (const Blow blow : blows) {
      // The launcher is on the chief's host, which therefore has to live.
      const auto rank =
          std::ranges::find_if(ranks, [&](int r) { return r > 0 || !StrikesHost(blow); });
      if (rank == ranks.end()) continue;
      if (!wait_for([&] { return DiaryLines(*rank, attempt).size() >= 2; })) return {};
      const std::vector<std::string> lines = DiaryLines(*rank, attempt);
      victims.push_back({attempt, *rank, blow, std::stoi(lines[0]), lines[1]});
      ranks.erase(rank);
    }
    if (victims.empty()) return {};

    // The trainer notes each phase that it enters. A snapshot is still being written, or copied to
    // another host, in the steps that follow its phase.
    const std::string phase = kPhases.at(phases_++ % kPhases.size());
    const auto entries = [&] { return CountOccurrences(Diary(victims[0].rank, attempt), phase); };
    if (!phase.empty()) {
      const int before = phase == "restore" ? 0 : entries();
      if (!wait_for([&] { return entries() > before; })) return {};
    }
    absl::SleepFor(absl::Microseconds(random_() % (phase.empty()         ? 100'000
                                                   : phase == "snapshot" ? 3'000
                                                                         : 10'000)));
    return victims;
  }

  void Strike(const Blows& blows) {
    const int growths = CountOccurrences(launcher_->err(), kGrows);
    const RunStatus before = Status();
    const std::vector<Victim> victims = Aim(blows);
    if (victims.empty()) return;
    const int attempt = victims.front().attempt;
    const std::vector<std::string> lines = DiaryLines(victims[0].rank, attempt);
    ++tally_[absl::StrCat("strikes in ", lines.size() == 2 ? "start-up" : lines.back())];
    if (victims.size() > 1) ++tally_["strikes with two faults"];
    for (const Victim& victim : victims) Deal(victim);

    ASSERT_TRUE(WaitUntil([&] { return Status().attempts > attempt; }));
    const bool has_failed =
        std::ranges::count(Status().failures, attempt, &RunStatus::FailedAttempt::attempt) > 0;
    // Only an attempt that was already ending, to take a host back, can escape.
    const int ended_without_failure = before.attempts - 1 - static_cast<int>(before.failure_count);
    EXPECT_TRUE(has_failed || std::max(growths, CountOccurrences(launcher_->err(), kGrows)) >
                                  ended_without_failure)
        << "Attempt " << attempt << " has no verdict.";
    CheckVerdicts();
  }

  void Deal(const Victim& victim) {
    constexpr std::array kNames = {"ranks killed", "ranks frozen", "hosts halted", "hosts cut off"};
    ++tally_[kNames.at(static_cast<size_t>(victim.blow))];
    ++dealt_;
    victims_.push_back(victim);
    // Halting a host takes longer than a phase lasts, so its rank is first frozen where it is.
    const bool is_ours =
        absl::StrContains(ReadProc(victim.pid, "cmdline"), folder_.path().string());
    if (is_ours && victim.blow != Blow::kCut) {
      kill(victim.pid, victim.blow == Blow::kKill ? SIGKILL : SIGSTOP);
    }
    if (!StrikesHost(victim.blow)) return;
    Do(victim.blow == Blow::kHalt ? "halt" : "cut", victim.host);
    down_.insert(victim.host);
  }

  void MendHosts() {
    for (const std::string& host : std::exchange(down_, {})) {
      Do("mend", host);
      ++tally_["hosts mended"];
    }
    // An attempt that has only just begun may have tried the hosts already.
    const int attempt = Status().attempts;
    for (Victim& victim : victims_) victim.mended_in = std::min(victim.mended_in, attempt);
  }

  // If the job lacks ranks, waits until no host is missing, and with `in_use` until it has taken
  // them back. Only hosts that keep failing may stay out.
  void AwaitHosts(bool in_use) const {
    using HostState = RunStatus::UnusedHost::State;
    EXPECT_TRUE(WaitUntil([&] {
      const RunStatus status = Status();
      const auto any = [&](HostState state) {
        return std::ranges::count(status.unused_hosts, state, &RunStatus::UnusedHost::state) > 0;
      };
      return status.ranks == kRanks ||
             !(any(HostState::kMissing) || (in_use && any(HostState::kSpare)));
    })) << Status().ToJson();
  }

  // A verdict must name a fault of its own attempt, or a host that was still down.
  void CheckVerdicts() {
    const RunStatus status = Status();
    for (; judged_ < status.failures.size(); ++judged_) {
      const RunStatus::FailedAttempt& failure = status.failures[judged_];
      const Failure& verdict = failure.verdict;
      const auto explains = [&](const Victim& victim) {
        if (StrikesHost(victim.blow)) {
          if (failure.attempt < victim.attempt || failure.attempt > victim.mended_in) return false;
          // If a host is back before the launcher has probed it, only mpirun's words name it.
          if (!verdict.rank) return absl::StrContains(verdict.cause, "no route to " + victim.host);
          return verdict.kind == Failure::Kind::kLostHost && verdict.host == victim.host;
        }
        return failure.attempt == victim.attempt && verdict.rank == victim.rank &&
               verdict.kind ==
                   (victim.blow == Blow::kKill ? Failure::Kind::kCrash : Failure::Kind::kHang);
      };
      EXPECT_TRUE(std::ranges::any_of(victims_, explains))
          << "Attempt " << failure.attempt << " has the wrong culprit: " << verdict.ToString();
    }
  }

  static constexpr int kRanks = 3;
  static constexpr const char* kGrows = "More hosts are ready";
  static constexpr std::array kPhases = {"snapshot", "", "step", "restore", "save"};

  std::mt19937_64 random_ = std::mt19937_64(IntFromEnvironment("CONVOY_CHAOS_SEED").value_or(1));
  std::optional<Process> launcher_;
  std::vector<Victim> victims_;  // Those of the current job.
  std::set<std::string> down_;
  size_t judged_ = 0;
  size_t phases_ = 0;
  int dealt_ = 0;
  std::map<std::string, int> tally_;
};

TEST_F(ChaosMpiTest, OnOneHostEveryVerdictNamesAFaultAndTheBitsAreTheSame) {
  using enum Blow;
  RunWithFaults("-n 3", {{kKill}, {kKill}, {kKill}, {kFreeze}, {kKill, kKill}, {kFreeze, kKill}},
                Faults(/*percent=*/60, /*in_ci=*/8));
}

TEST_F(ChaosMpiTest, OnHostsThatComeAndGoEveryVerdictNamesAFaultAndTheBitsAreTheSame) {
  using enum Blow;
  const int faults = Faults(/*percent=*/40, /*in_ci=*/8);
  const auto body = [&] {
    RunWithFaults("--hosts host1,host2,host3,host4 -n 3 --min-ranks 1 --host-timeout 5",
                  {{kKill}, {kHalt}, {kHalt}, {kCut}, {kHalt, kHalt}, {kKill, kHalt}}, faults);
  };
  OnHosts(4, body, std::chrono::seconds(120 + (5 * faults)));
}

}  // namespace
}  // namespace convoy::test
