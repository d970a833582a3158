#include "collectives/nccl_monitor.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/macros.h"

namespace convoy {
namespace {

using GpuState = ActivityTracker::GpuState;

constexpr absl::Duration kTick = absl::Milliseconds(5);
// A host runs ahead of its GPU. Collectives of steps that it thinks are over may still finish after
// a failure, and a checkpoint may depend on them.
constexpr absl::Duration kTimeToFinish = absl::Milliseconds(500);
constexpr absl::Duration kLongestEnd = absl::Seconds(30);
// The job's watchdog knows more and comes first. Then comes a rank that is at fault, then the rest.
constexpr absl::Duration kMarginWhileComputing = absl::Seconds(3);
constexpr absl::Duration kMarginWhileWaiting = absl::Seconds(4);

void Sleep() { std::this_thread::sleep_for(absl::ToChronoNanoseconds(kTick)); }

absl::Duration Since(std::chrono::steady_clock::time_point start) {
  return absl::FromChrono(std::chrono::steady_clock::now() - start);
}

}  // namespace

NcclMonitor::NcclMonitor(Gpu& gpu, GpuStream stream, std::unique_ptr<NcclCommunicator> nccl,
                         GpuSupervision supervision)
    : gpu_(gpu),
      stream_(stream),
      nccl_(std::move(nccl)),
      supervision_(std::move(supervision)),
      thread_(&NcclMonitor::Run, this) {}

NcclMonitor::~NcclMonitor() {
  Fail(absl::AbortedError("The communicator is gone."));
  thread_.join();
}

void NcclMonitor::Watch(Launched collective) {
  const std::scoped_lock lock(mutex_);
  if (in_flight_.empty()) last_change_ = Clock::now();
  in_flight_.push_back(std::move(collective));
}

uint64_t NcclMonitor::launched() const {
  const std::scoped_lock lock(mutex_);
  return finished_ + in_flight_.size();
}

absl::StatusOr<bool> NcclMonitor::HaveFinished(uint64_t count) {
  const std::scoped_lock lock(mutex_);
  if (finished_ < count && aborted_) return error();
  if (finished_ < count) CONVOY_RETURN_IF_ERROR(Retire());
  return finished_ >= count;
}

absl::Status NcclMonitor::Retire() {
  while (!in_flight_.empty()) {
    CONVOY_ASSIGN_OR_RETURN(const bool done, in_flight_.front().done->HasPassed());
    if (!done) return absl::OkStatus();
    // A kernel that gives up on an error of the network ends like any other.
    CONVOY_RETURN_IF_ERROR(nccl_->IsReady().status());
    in_flight_.pop_front();
    ++finished_;
    last_change_ = Clock::now();
    supervision_.activity->Progress();
  }
  supervision_.activity->set_gpu_state(GpuState::kIdle);
  return absl::OkStatus();
}

void NcclMonitor::Run() {
  gpu_.MakeCurrent().IgnoreError();
  while (!finishing_ && !failure_.WaitFor(kTick)) {
    if (supervision_.interrupt->cancelled()) {
      Fail(supervision_.interrupt->reason());
    } else if (const absl::Status status = Check(); !status.ok()) {
      supervision_.report(status);
      Fail(status);
    }
  }

  const absl::Duration patience =
      std::min(kLongestEnd, supervision_.timeout() + kMarginWhileWaiting);
  const std::jthread timer([&] {
    if (ended_.WaitFor(patience)) return;
    supervision_.log->Error(absl::StrCat("NCCL has not let go of the GPU after ",
                                         absl::FormatDuration(patience), ", so this process ends."));
    std::fflush(nullptr);
    std::_Exit(1);
  });
  const absl::Status finalized = failure_.cancelled() ? error() : Finalize();
  Fail(finalized.ok() ? absl::FailedPreconditionError("The job has finished.") : finalized);
  if (!finalized.ok()) Abort();
  ended_.Cancel(absl::OkStatus());
}

absl::Status NcclMonitor::Check() {
  CONVOY_RETURN_IF_ERROR(nccl_->IsReady().status());
  const std::scoped_lock lock(mutex_);
  CONVOY_RETURN_IF_ERROR(Retire());
  return in_flight_.empty() ? absl::OkStatus() : CheckOldest();
}

absl::Status NcclMonitor::CheckOldest() {
  Launched& oldest = in_flight_.front();
  while (!oldest.inputs_ready.empty()) {
    CONVOY_ASSIGN_OR_RETURN(const bool ready, oldest.inputs_ready.back()->HasPassed());
    if (!ready) break;
    oldest.inputs_ready.pop_back();
  }
  const bool computes = !oldest.inputs_ready.empty();
  supervision_.activity->set_gpu_state(computes ? GpuState::kComputing
                                                : GpuState::kWaitingForRanks);
  const absl::Duration limit =
      supervision_.timeout() + (computes ? kMarginWhileComputing : kMarginWhileWaiting);
  if (Since(last_change_) < limit) return absl::OkStatus();
  const std::string what = absl::StrCat(oldest.signature.ToString(), " after ",
                                        absl::FormatDuration(limit), ". ");
  if (computes) {
    return absl::DeadlineExceededError(
        absl::StrCat("The GPU has not got to ", what,
                     "A kernel before it hangs, or the hang timeout is too short for it."));
  }
  return absl::UnavailableError(absl::StrCat("NCCL has not finished ", what,
                                             "Check the network; NCCL_DEBUG=INFO shows more."));
}

void NcclMonitor::LetOthersFinish() {
  const Clock::time_point start = Clock::now();
  while (Since(start) < kTimeToFinish && nccl_->IsReady().ok() &&
         !HaveFinished(launched()).value_or(true)) {
    Sleep();
  }
}

absl::Status NcclMonitor::Finalize() {
  CONVOY_RETURN_IF_ERROR(nccl_->Finalize());
  for (;; Sleep()) {
    CONVOY_ASSIGN_OR_RETURN(const bool ready, nccl_->IsReady());
    if (ready) return nccl_->Destroy();
    CONVOY_RETURN_IF_ERROR(supervision_.interrupt->reason());
  }
}

void NcclMonitor::Abort() {
  LetOthersFinish();
  {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
  }
  nccl_->Abort();
  supervision_.activity->set_gpu_state(GpuState::kIdle);
  // After a sticky error there is no event, and nothing runs any more.
  const absl::StatusOr<std::shared_ptr<GpuEvent>> idle = gpu_.Record(stream_);
  while (idle.ok() && !(*idle)->HasPassed().value_or(true)) Sleep();
}

}  // namespace convoy
