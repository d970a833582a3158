// The implementation of a Communicator: a queue of collectives, and the code that drives it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "collectives/collective.h"
#include "collectives/fabric.h"
#include "collectives/group.h"
#include "collectives/hosts.h"
#include "collectives/internal/collective_services.h"
#include "core/internal/activity.h"
#include "core/internal/cancellation.h"
#include "core/internal/failure.h"
#include "core/internal/mutex.h"

namespace convoy {

class NcclTransport;

// Runs a communicator's collectives, one after the other. The thread that starts, tests or waits
// for a collective does the work, so a step needs no hand-over between threads. An optional
// background thread advances them in between.
class CollectiveEngine final : public CollectiveServices,
                               public TaskOwner,
                               public std::enable_shared_from_this<CollectiveEngine> {
 public:
  // Once `interrupt` is cancelled, every unfinished or later collective fails with its reason.
  CollectiveEngine(Fabrics fabrics, std::shared_ptr<const Cancellation> interrupt,
                   std::shared_ptr<ActivityTracker> activity = std::make_shared<ActivityTracker>());
  static CollectiveEngine& Of(const Communicator& communicator) {
    return static_cast<CollectiveEngine&>(communicator.services());
  }
  CollectiveEngine(const CollectiveEngine&) = delete;
  CollectiveEngine& operator=(const CollectiveEngine&) = delete;
  ~CollectiveEngine() override;

  int rank() const { return all_.rank(); }
  int size() const { return all_.size(); }
  std::string transport() const;
  // Returns the NCCL transport, or null if the job has no GPUs.
  NcclTransport* nccl() const { return gpu_.get(); }

  // Returns a Collective that has been reset. It reuses one that nobody holds any more if it can,
  // so that a steady step allocates none.
  std::shared_ptr<Collective> NewCollective(Signature::Kind kind, absl::string_view label = {});
  Work Start(std::shared_ptr<Collective> collective);
  // Advances the queued collectives as far as is possible without blocking.
  void Advance();
  // Blocks until `collective` is done. Only the thread that started it may call this.
  void WaitFor(Collective& collective);

  // Returns a token that gives one GradientSync at a time the right to start buckets. Returns null
  // while another holds the token.
  std::shared_ptr<void> TakeGradientTurn() {
    return gradient_turn_.use_count() == 1 ? gradient_turn_ : nullptr;
  }

  Work BitwiseOr(std::span<std::byte> bits, absl::string_view label) override;
  Work BroadcastFromChief(std::span<const Memory> tensors, absl::string_view label) override;
  absl::Status GatherSlices(std::span<const Memory> tensors, absl::string_view label) override;
  Work SumForUpdate(const Memory& tensor, absl::string_view label, bool follows) override;
  Work GatherForUpdate(std::span<const Memory> tensors, absl::string_view label) override;
  uint64_t started() const override { return started_; }
  uint64_t header_rounds() const override { return header_rounds_; }
  absl::Status Withdraw() override;
  void Resume() override;
  absl::Status Regroup(absl::string_view label) override;
  void SetWaitMonitor(WaitMonitor monitor) override { wait_monitor_ = std::move(monitor); }
  const char* SetRefusal(const char* reason) override { return std::exchange(refusal_, reason); }
  bool refuses() const override { return refusal_ != nullptr; }
  std::shared_ptr<GpuTransport> gpu() const override;
  Communicator Share() override { return Communicator(shared_from_this()); }
  void set_gpu(std::shared_ptr<GpuTransport> gpu) override;
  void SetBackgroundProgress(bool enabled) override;
  void Abort(const absl::Status& reason) override;

 private:
  std::shared_ptr<Collective> NewGather(DType dtype, std::span<const Memory> tensors,
                                        absl::string_view label);
  Work StartAsFollower(std::shared_ptr<Collective> collective);
  Task Run(Collective& collective);
  Task MoveData(Collective& collective);
  const Parts& CutIntoParts(const Collective& collective);
  absl::Status Admit(Collective& collective);
  void Drive(const Collective& collective);
  void SetDriven(bool driven);
  void Sleep(std::chrono::nanoseconds duration);
  uint64_t Rounds() const;
  void FailAll(const absl::Status& reason);  // The caller must hold drive_mutex_.
  void ProgressInBackground();

  const std::string transport_;
  const std::shared_ptr<const Cancellation> interrupt_;
  const std::shared_ptr<ActivityTracker> activity_;
  const bool has_own_core_;
  std::shared_ptr<NcclTransport> gpu_;
  WaitMonitor wait_monitor_;
  const char* refusal_ = nullptr;
  uint64_t started_ = 0;
  std::atomic<uint64_t> header_rounds_ = 0;
  std::vector<std::shared_ptr<Collective>> reusable_;
  const std::shared_ptr<void> gradient_turn_ = std::make_shared<char>();

  // This mutex is held while a thread advances a collective, and guards the six fields below. They
  // have no annotations, since clang cannot follow a lock into the coroutines that use them.
  std::mutex drive_mutex_;
  Group all_;
  std::optional<Hosts> hosts_;
  Parts parts_;
  std::optional<Task> running_;
  std::vector<Header> leaders_headers_;
  uint8_t followers_ = 0;

  Mutex queue_mutex_;  // A thread that needs both mutexes locks drive_mutex_ first.
  std::condition_variable queue_changed_;
  // The queue is a linked list of collectives, each kept alive by its Work until it is done. The
  // holder of drive_mutex_ may read `first_` without queue_mutex_.
  std::atomic<Collective*> first_ = nullptr;
  Collective* last_ ABSL_GUARDED_BY(queue_mutex_) = nullptr;
  std::optional<Failure> failure_ ABSL_GUARDED_BY(queue_mutex_);
  // Whether a thread that waits for a collective is advancing the queue itself.
  bool is_driven_ ABSL_GUARDED_BY(queue_mutex_) = false;
  bool withdrawn_ ABSL_GUARDED_BY(queue_mutex_) = false;
  bool background_enabled_ ABSL_GUARDED_BY(queue_mutex_) = false;

  std::thread background_;
};

}  // namespace convoy
