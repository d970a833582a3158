#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "collectives/gpu/nccl.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/activity.h"
#include "core/internal/cancellation.h"
#include "core/internal/mutex.h"

namespace convoy {

// Watches, from threads of its own, the collectives that the GPU has been given, and ends the
// communicator. A kernel that waits for a lost rank spins for good, and holds any thread that waits
// for the GPU, in code that is not convoy's too; only an abort sets it free. Thread-safe.
class NcclMonitor {
 public:
  struct Launched {
    Signature signature;
    std::vector<std::shared_ptr<GpuEvent>> inputs_ready;
    std::shared_ptr<GpuEvent> done;
  };

  NcclMonitor(Gpu& gpu, GpuStream stream, std::unique_ptr<NcclCommunicator> nccl,
              GpuSupervision supervision);
  NcclMonitor(const NcclMonitor&) = delete;
  NcclMonitor& operator=(const NcclMonitor&) = delete;
  ~NcclMonitor();

  NcclCommunicator& nccl() { return *nccl_; }

  void Watch(Launched collective);
  uint64_t launched() const;
  // Whether the first `count` collectives have finished. An error once they never will, with good
  // results that is: after an abort their events pass over garbage.
  absl::StatusOr<bool> HaveFinished(uint64_t count);

  // OK while the communicator may be used.
  absl::Status error() const { return stopped_.reason(); }

  // Has the communicator aborted, soon.
  void Stop(const absl::Status& reason) { stopped_.Cancel(reason); }
  // Tells the job first, since the abort may hang.
  void Fail(const absl::Status& reason);
  // Has it finalized, with the other ranks. Nothing may be in flight.
  void Finish() { finishing_ = true; }
  // After any of these: returns when the GPU has let go of every buffer. If NCCL hangs instead, the
  // process is ended, since nothing else would free the GPU.
  void AwaitEnd() const { ended_.WaitFor(absl::InfiniteDuration()); }

 private:
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<const Launched> Oldest() const;
  absl::Status Retire();
  void Poll(const std::stop_token& stop);
  absl::Status Check();
  void EndWhenDue();
  absl::Status Finalize();
  void Abort();

  Gpu& gpu_;
  GpuStream stream_;
  const std::unique_ptr<NcclCommunicator> nccl_;
  const GpuSupervision supervision_;
  Cancellation stopped_;
  Cancellation ended_;
  std::atomic<bool> finishing_ = false;

  mutable Mutex mutex_;  // It is never held in a call of CUDA's or NCCL's.
  std::deque<std::shared_ptr<const Launched>> in_flight_ ABSL_GUARDED_BY(mutex_);
  uint64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // What is in flight will never count as finished.
  Clock::time_point last_change_ ABSL_GUARDED_BY(mutex_);

  std::jthread poller_;
  std::thread ender_;
};

}  // namespace convoy
