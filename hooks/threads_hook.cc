#include "convoy/hooks/threads_hook.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"
#include "core/internal/random_scope.h"
#include "monitored/internal/hook_metrics.h"
#include "monitored/internal/metric_sums.h"

namespace convoy {

// What one session's threads have logged. Thread-safe.
class ThreadMetrics {
 public:
  void Add(const std::string& name, double value) {
    const MutexLock lock(mutex_);
    sums_.Add(name, value, /*weight=*/1);
  }

  MetricSums Take() {
    const MutexLock lock(mutex_);
    return std::exchange(sums_, {});
  }

 private:
  Mutex mutex_;
  MetricSums sums_ ABSL_GUARDED_BY(mutex_);
};

void ThreadContext::Log(const std::string& name, double value) const {
  if (absl::StrContains(name, '\0')) {
    ThrowIfFailed(absl::InvalidArgumentError("A metric has a NUL byte in its name."));
  }
  metrics_.Add(name, value);
}

class SessionThreads final : public Hook {
 public:
  using Body = std::function<absl::Status(ThreadContext&)>;

  SessionThreads(std::string name, int count, Body body, Every log_every)
      : name_(std::move(name)), count_(count), body_(std::move(body)), trigger_(log_every) {}

  std::string name() const override { return name_; }

  absl::Status Begin(Scaffold& /*scaffold*/) override {
    if (count_ >= 0) return trigger_.Check();
    return absl::InvalidArgumentError("It needs a count of 0 or more threads.");
  }

  absl::Status AfterCreateSession(HookContext& context) override {
    metrics_ = std::make_shared<ThreadMetrics>();
    if (trigger_.is_periodic()) HookMetrics::ExpectNames(context);
    const Job& job = context.job();
    for (int index = 0; index < count_; ++index) {
      const std::string name = absl::StrCat(name_, "/", index);
      const uint64_t seed =
          SeedFromText(absl::StrCat(name, " ", job.rank(), " ", context.global_step()));
      context.coordinator().StartThread(
          name, [&job, body = body_, metrics = metrics_, index, seed](Coordinator& coordinator) {
            ThreadContext thread(job, coordinator, *metrics, index, seed);
            return body(thread);
          });
    }
    return absl::OkStatus();
  }

  absl::Status AfterRun(AfterRunContext& run) override {
    if (!trigger_.Due(run)) return absl::OkStatus();
    const MetricSums sums = metrics_->Take();
    Communicator& ranks = run.job().communicator();
    const bool is_chief_only = ranks.services().refuses();
    CONVOY_ASSIGN_OR_RETURN(const Metrics means, is_chief_only
                                                     ? absl::StatusOr<Metrics>(sums.Means())
                                                     : sums.Reduce(ranks));
    for (const auto& [name, mean] : means) run.Log(name, mean);
    if (!means.empty()) HookMetrics::NamesHaveCome(run);
    return absl::OkStatus();
  }

 private:
  const std::string name_;
  const int count_;
  const Body body_;
  const Trigger trigger_;
  std::shared_ptr<ThreadMetrics> metrics_;
};

std::shared_ptr<Hook> detail::MakeThreadsHook(std::string name, int count,
                                              SessionThreads::Body body, Every log_every) {
  return std::make_shared<SessionThreads>(std::move(name), count, std::move(body), log_every);
}

}  // namespace convoy
