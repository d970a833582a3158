#include "collectives/gpu/nccl_monitor.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

using GpuState = ActivityTracker::GpuState;

constexpr absl::Duration kTick = absl::Milliseconds(5);
// How long an abort waits for the collectives in flight. The host runs ahead of its GPU, so those
// of steps that the host considers complete may still finish after a failure, and a checkpoint may
// depend on them.
constexpr absl::Duration kTimeToFinish = absl::Milliseconds(500);
constexpr absl::Duration kLongestEnd = absl::Seconds(30);
// These margins are added to the hang timeout, to order the reports of a hang. The job's watchdog
// knows most and reports first, then a rank whose GPU is stuck computing, then those that wait for
// it.
constexpr absl::Duration kMarginWhileComputing = absl::Seconds(3);
constexpr absl::Duration kMarginWhileWaiting = absl::Seconds(4);

void Sleep() { std::this_thread::sleep_for(absl::ToChronoNanoseconds(kTick)); }

absl::Duration Since(std::chrono::steady_clock::time_point start) {
  return absl::FromChrono(std::chrono::steady_clock::now() - start);
}

}  // namespace

NcclMonitor::NcclMonitor(Gpu& gpu, GpuStream stream, GpuSupervision supervision)
    : gpu_(gpu),
      stream_(stream),
      supervision_(std::move(supervision)),
      poller_([this](const std::stop_token& stop) { Poll(stop); }),
      ender_(&NcclMonitor::EndWhenDue, this) {}

NcclMonitor::~NcclMonitor() {
  Stop(absl::AbortedError("The communicator is gone."));
  ender_.join();
}

absl::Status NcclMonitor::Add(std::shared_ptr<NcclCommunicator> nccl) {
  const MutexLock lock(mutex_);
  CONVOY_RETURN_IF_ERROR(error());
  in_use_.push_back(std::move(nccl));
  return absl::OkStatus();
}

// Each release has a thread of its own, since NCCL may make it wait for ranks that still hold the
// communicator.
void NcclMonitor::Release(const std::shared_ptr<NcclCommunicator>& nccl) {
  const uint64_t collectives = launched();
  const MutexLock lock(mutex_);
  if (finishing_ || stopped_.cancelled() || std::erase(in_use_, nccl) == 0) return;
  released_.push_back(nccl);
  std::erase_if(releases_, [](const std::future<void>& release) {
    return release.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  releases_.push_back(std::async(std::launch::async, [this, nccl, collectives] {
    if (const absl::Status status = FinalizeAfter(collectives, *nccl); !status.ok()) {
      if (!stopped_.cancelled() && !finishing_) Fail(status);
      return;
    }
    const MutexLock forget(mutex_);
    std::erase(released_, nccl);
  }));
}

std::vector<std::shared_ptr<NcclCommunicator>> NcclMonitor::Communicators() const {
  const MutexLock lock(mutex_);
  std::vector<std::shared_ptr<NcclCommunicator>> all = in_use_;
  all.insert(all.end(), released_.begin(), released_.end());
  return all;
}

absl::Status NcclMonitor::CheckCommunicators() const {
  for (size_t index = 0;; ++index) {
    MutexLock lock(mutex_);
    if (index >= in_use_.size() + released_.size()) return absl::OkStatus();
    const std::shared_ptr<NcclCommunicator> nccl =
        index < in_use_.size() ? in_use_[index] : released_[index - in_use_.size()];
    lock.Unlock();
    CONVOY_RETURN_IF_ERROR(nccl->IsReady().status());
  }
}

void NcclMonitor::Watch(Launched collective) {
  const MutexLock lock(mutex_);
  if (in_flight_.empty()) last_change_ = Clock::now();
  in_flight_.push_back(std::make_shared<const Launched>(std::move(collective)));
}

uint64_t NcclMonitor::launched() const {
  const MutexLock lock(mutex_);
  return finished_ + in_flight_.size();
}

std::shared_ptr<const NcclMonitor::Launched> NcclMonitor::Oldest() const {
  const MutexLock lock(mutex_);
  return in_flight_.empty() || closed_ ? nullptr : in_flight_.front();
}

absl::StatusOr<bool> NcclMonitor::HaveFinished(uint64_t count) {
  absl::Status retired = Retire();
  const MutexLock lock(mutex_);
  if (finished_ >= count) return true;
  if (closed_) return error();
  if (!retired.ok()) return retired;
  return false;
}

void NcclMonitor::Fail(const absl::Status& reason) {
  if (!supervision_.interrupt->cancelled() && !ended_.cancelled()) supervision_.report(reason);
  Stop(reason);
}

absl::Status NcclMonitor::Retire() {
  while (const std::shared_ptr<const Launched> oldest = Oldest()) {
    CONVOY_ASSIGN_OR_RETURN(const bool done, oldest->done->HasPassed());
    if (!done) break;
    // Check for errors, since a kernel that gives up on a network error completes like any other.
    CONVOY_RETURN_IF_ERROR(oldest->nccl->IsReady().status());
    const MutexLock lock(mutex_);
    if (closed_ || in_flight_.empty() || in_flight_.front() != oldest) continue;
    in_flight_.pop_front();
    ++finished_;
    last_change_ = Clock::now();
    supervision_.activity->Progress();
  }
  return absl::OkStatus();
}

void NcclMonitor::Poll(const std::stop_token& stop) {
  for (; !stop.stop_requested(); Sleep()) {
    const absl::Status status = Check();
    if (!status.ok() && !stopped_.cancelled() && !finishing_) Fail(status);
  }
  supervision_.activity->set_gpu_state(GpuState::kIdle);
  supervision_.activity->SetGpuPhase(std::nullopt);
}

absl::Status NcclMonitor::Check() {
  CONVOY_RETURN_IF_ERROR(CheckCommunicators());
  CONVOY_RETURN_IF_ERROR(Retire());
  CONVOY_ASSIGN_OR_RETURN(const std::optional<Phase> phase, stalls_.Sample());
  supervision_.activity->SetGpuPhase(phase);
  const std::shared_ptr<const Launched> oldest = Oldest();
  if (!oldest) {
    supervision_.activity->set_gpu_state(GpuState::kIdle);
    return absl::OkStatus();
  }
  bool computes = false;
  for (const std::shared_ptr<GpuEvent>& input : oldest->inputs_ready) {
    CONVOY_ASSIGN_OR_RETURN(const bool ready, input->HasPassed());
    computes |= !ready;
  }
  supervision_.activity->set_gpu_state(computes ? GpuState::kComputing
                                                : GpuState::kWaitingForRanks);
  const absl::Duration limit =
      supervision_.timeout() + (computes ? kMarginWhileComputing : kMarginWhileWaiting);
  if (const MutexLock lock(mutex_); Since(last_change_) < limit) return absl::OkStatus();
  const std::string what =
      absl::StrCat(oldest->signature.ToString(), " after ", absl::FormatDuration(limit), ". ");
  if (computes) {
    return absl::DeadlineExceededError(
        absl::StrCat("The GPU has not got to ", what,
                     "A kernel before it hangs, or the hang timeout is too short for it."));
  }
  return absl::UnavailableError(absl::StrCat("NCCL has not finished ", what,
                                             "Check the network; NCCL_DEBUG=INFO shows more."));
}

// This makes no CUDA call between the failure and the abort. Any such call might block behind a
// thread that is stuck in the driver, which only the abort can free.
void NcclMonitor::EndWhenDue() {
  gpu_.MakeCurrent().IgnoreError();
  while (!finishing_ && !stopped_.WaitFor(kTick)) {
    if (supervision_.interrupt->cancelled()) Stop(supervision_.interrupt->reason());
  }

  const absl::Duration patience =
      std::min(kLongestEnd, supervision_.timeout() + kMarginWhileWaiting);
  const std::jthread timer([&] {
    if (ended_.WaitFor(patience)) return;
    supervision_.log->Error(absl::StrCat("NCCL has not let go of the GPU after ",
                                         absl::FormatDuration(patience), ", so this process ends. ",
                                         supervision_.interrupt->reason().message()));
    std::fflush(nullptr);
    std::_Exit(1);
  });
  const absl::Status finalized = stopped_.cancelled() ? error() : FinalizeAll();
  Stop(finalized.ok() ? absl::FailedPreconditionError("The job has finished.") : finalized);
  if (!finalized.ok()) Abort();
  AwaitReleases();
  poller_.request_stop();
  poller_.join();
  ended_.Cancel(absl::OkStatus());
}

absl::Status NcclMonitor::FinalizeAll() {
  MutexLock lock(mutex_);
  const std::vector<std::shared_ptr<NcclCommunicator>> in_use = in_use_;
  lock.Unlock();
  for (const auto& nccl : in_use) CONVOY_RETURN_IF_ERROR(Finalize(*nccl));
  AwaitReleases();
  return supervision_.interrupt->reason();
}

absl::Status NcclMonitor::Finalize(NcclCommunicator& nccl) const {
  CONVOY_RETURN_IF_ERROR(nccl.Finalize());
  for (;; Sleep()) {
    CONVOY_ASSIGN_OR_RETURN(const bool ready, nccl.IsReady());
    if (ready) return nccl.Destroy();
    CONVOY_RETURN_IF_ERROR(supervision_.interrupt->reason());
  }
}

absl::Status NcclMonitor::FinalizeAfter(uint64_t collectives, NcclCommunicator& nccl) {
  CONVOY_RETURN_IF_ERROR(gpu_.MakeCurrent());
  for (;; Sleep()) {
    CONVOY_RETURN_IF_ERROR(error());
    CONVOY_ASSIGN_OR_RETURN(const bool is_idle, HaveFinished(collectives));
    if (is_idle) return Finalize(nccl);
  }
}

void NcclMonitor::AwaitReleases() {
  MutexLock lock(mutex_);
  const std::vector<std::future<void>> releases = std::exchange(releases_, {});
  lock.Unlock();
  for (const std::future<void>& release : releases) release.wait();
}

void NcclMonitor::Abort() {
  for (const auto start = Clock::now(); Oldest() && Since(start) < kTimeToFinish;) Sleep();
  {
    const MutexLock lock(mutex_);
    closed_ = true;
  }
  AbortTogether(Communicators());
  // Wait for the stream to drain. After a sticky CUDA error, recording the event fails, but then
  // nothing is running any more.
  const absl::StatusOr<std::shared_ptr<GpuEvent>> idle = gpu_.Record(stream_);
  while (idle.ok() && !(*idle)->HasPassed().value_or(true)) Sleep();
}

}  // namespace convoy
