// Supervises a rank's NCCL communicators, so that a lost rank cannot hang the GPU forever.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "collectives/gpu/nccl.h"
#include "collectives/gpu/stall_watch.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/activity.h"
#include "core/internal/cancellation.h"
#include "core/internal/mutex.h"

namespace convoy {

// Watches the collectives that are queued on the GPU, from threads of its own, and finalizes or
// aborts the communicators. A kernel that waits for a lost rank spins forever, and blocks every
// thread that waits for the GPU, even in code outside convoy. Only an abort frees them. The job and
// its sub-groups have a communicator each. They all use one stream, and fail together. Thread-safe.
class NcclMonitor {
 public:
  struct Launched {
    Signature signature;
    std::vector<std::shared_ptr<GpuEvent>> inputs_ready;
    std::shared_ptr<GpuEvent> done;
    std::shared_ptr<NcclCommunicator> nccl;
  };

  NcclMonitor(Gpu& gpu, GpuStream stream, GpuSupervision supervision);
  NcclMonitor(const NcclMonitor&) = delete;
  NcclMonitor& operator=(const NcclMonitor&) = delete;
  ~NcclMonitor();

  // Begins to supervise `nccl`. It fails if the monitor has been stopped. Ranks must add the
  // communicators that they share in the same order.
  absl::Status Add(std::shared_ptr<NcclCommunicator> nccl);
  // Ends `nccl` in the background, once the collectives that have been launched are done. NCCL may
  // hold on to its memory until its other ranks do the same, or end the job.
  void Release(const std::shared_ptr<NcclCommunicator>& nccl);

  // The monitor samples this, and tells the rank's ActivityTracker what its GPU spends time on.
  StallWatch& stalls() { return stalls_; }

  void Watch(Launched collective);
  uint64_t launched() const;
  // Returns whether the first `count` collectives have finished. Returns an error once they can no
  // longer finish with valid results: after an abort their events complete, but their outputs are
  // garbage.
  absl::StatusOr<bool> HaveFinished(uint64_t count);

  // Returns OK while the communicator may be used, and afterwards the reason why it was stopped.
  absl::Status error() const { return stopped_.reason(); }

  // Asks the monitor's thread to abort the communicators, and returns without waiting.
  void Stop(const absl::Status& reason) { stopped_.Cancel(reason); }
  // Reports `reason` to the job and then calls Stop. The report comes first, since the abort may
  // hang.
  void Fail(const absl::Status& reason);
  // Asks the monitor's thread to finalize the communicators. Every rank must call this, with no
  // collective in flight.
  void Finish() { finishing_ = true; }
  // Call this after Stop, Fail or Finish. It returns when the GPU no longer uses any buffer. If
  // NCCL hangs instead, the process is ended, since nothing else would free the GPU.
  void AwaitEnd() const { ended_.WaitFor(absl::InfiniteDuration()); }

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<const Launched> Oldest() const;
  std::vector<std::shared_ptr<NcclCommunicator>> Communicators() const;
  absl::Status CheckCommunicators() const;
  absl::Status Retire();
  void Poll(const std::stop_token& stop);
  absl::Status Check();
  void EndWhenDue();
  absl::Status FinalizeAll();
  absl::Status Finalize(NcclCommunicator& nccl) const;
  absl::Status FinalizeAfter(uint64_t collectives, NcclCommunicator& nccl);
  void AwaitReleases();
  void Abort();

  Gpu& gpu_;
  GpuStream stream_;
  const GpuSupervision supervision_;
  StallWatch stalls_{gpu_};
  Cancellation stopped_;
  Cancellation ended_;
  std::atomic<bool> finishing_ = false;

  mutable Mutex mutex_;  // It is never held during a call into CUDA or NCCL.
  std::deque<std::shared_ptr<const Launched>> in_flight_ ABSL_GUARDED_BY(mutex_);
  // The communicators that the program still uses, oldest first, and those that Release is ending.
  std::vector<std::shared_ptr<NcclCommunicator>> in_use_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<NcclCommunicator>> released_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::future<void>> releases_ ABSL_GUARDED_BY(mutex_);
  uint64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  // Once this is set, the collectives that are still in flight never count as finished.
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  Clock::time_point last_change_ ABSL_GUARDED_BY(mutex_);

  std::jthread poller_;
  std::thread ender_;
};

}  // namespace convoy
