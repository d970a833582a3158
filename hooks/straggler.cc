#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "convoy/hooks/guards.h"
#include "core/internal/activity.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

// A smaller lag within one period may be due to the operating system's scheduling.
constexpr double kLeastLagSeconds = 0.02;

// One rank's times in seconds: elapsed, waiting for other ranks, and waiting for input.
enum Field : uint8_t { kElapsed, kForRanks, kForInput, kFields };
using Times = std::array<double, kFields>;

Times TimesSoFar(const Job& job) {
  using Seconds = std::chrono::duration<double>;
  const ActivityTracker& activity = job.services().activity();
  return {absl::ToDoubleSeconds(job.clock().Now() - absl::UnixEpoch()),
          Seconds(activity.collective_wait()).count(), Seconds(activity.input_wait()).count()};
}

double Busy(const Times& times) { return times[kElapsed] - times[kForRanks]; }

struct Lag {
  int rank = 0;
  double seconds = 0;   // How much longer the rank was busy than the others, on average.
  double of_input = 0;  // How much longer it waited for input than the others, on average.
  double share = 0;     // `seconds` as a fraction of the elapsed time.
};

Lag FindLag(const std::vector<Times>& ranks) {
  const auto slowest = std::ranges::max_element(ranks, {}, Busy);
  const auto others = static_cast<double>(ranks.size() - 1);
  Lag lag{.rank = static_cast<int>(slowest - ranks.begin())};
  for (const Times& times : ranks) {
    lag.seconds += (Busy(*slowest) - Busy(times)) / others;
    lag.of_input += ((*slowest)[kForInput] - times[kForInput]) / others;
  }
  lag.share = lag.seconds / (*slowest)[kElapsed];
  return lag;
}

class Straggler final : public Hook {
 public:
  Straggler(Every every, double tolerated) : trigger_(every), tolerated_(tolerated) {}

  absl::Status Begin(Scaffold& /*scaffold*/) override {
    if (tolerated_ > 0 && tolerated_ < 1) return trigger_.Check();
    return absl::InvalidArgumentError("The tolerated share of time is between 0 and 1.");
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    BeginPeriod(context);
    suspect_.reset();
    return absl::OkStatus();
  }

  absl::Status AfterStep(HookContext& context) override {
    Job& job = context.job();
    if (job.size() == 1 || !trigger_.Due(context)) return absl::OkStatus();
    Times own = TimesSoFar(job);
    for (size_t field = 0; field < kFields; ++field) own[field] -= start_[field];
    std::vector<Times> ranks(job.size());
    const TensorView all(ranks.data(), {DType::kF64, {job.size(), kFields}});
    CONVOY_RETURN_IF_ERROR(job.communicator().AllGather(own, all).Wait());
    CONVOY_RETURN_IF_ERROR(Judge(context, FindLag(ranks)));
    BeginPeriod(context);
    return absl::OkStatus();
  }

 private:
  void BeginPeriod(const HookContext& context) {
    start_ = TimesSoFar(context.job());
    start_step_ = context.global_step();
  }

  // Warns once when a rank has been slow for two periods in a row, and again only after it has kept
  // up for a period.
  absl::Status Judge(const HookContext& context, const Lag& lag) {
    const bool is_slow = lag.share > tolerated_ && lag.seconds > kLeastLagSeconds;
    periods_ = is_slow && suspect_ == lag.rank ? periods_ + 1 : 1;
    suspect_ = is_slow ? std::optional(lag.rank) : std::nullopt;
    if (periods_ != 2) return absl::OkStatus();

    Job& job = context.job();
    CONVOY_ASSIGN_OR_RETURN(const std::string host,
                            job.communicator().BroadcastString(job.host(), lag.rank));
    if (!job.is_chief()) return absl::OkStatus();
    const bool on_input = lag.of_input > lag.seconds / 2;
    job.log().Warning(absl::StrFormat(
        "Rank %d on %s is slow on %s: in steps %d to %d the others waited %.4g ms a step for it, "
        "%.0f%% of the time. %s",
        lag.rank, host, on_input ? "input" : "compute", start_step_ + 1, context.global_step(),
        1e3 * lag.seconds / static_cast<double>(context.global_step() - start_step_),
        100 * lag.share,
        on_input ? "Check its storage and its input threads."
                 : "Check what else runs on its cores, and its share of the work."));
    return absl::OkStatus();
  }

  Trigger trigger_;
  const double tolerated_;
  Times start_{};
  int64_t start_step_ = 0;
  std::optional<int> suspect_;
  int64_t periods_ = 0;  // For how many periods in a row `suspect_` has been slow.
};

}  // namespace

std::shared_ptr<Hook> StragglerHook(Every every, double tolerated) {
  return std::make_shared<Straggler>(every, tolerated);
}

}  // namespace convoy
