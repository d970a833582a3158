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

// Runs a communicator's collectives, one after the other. Whoever starts, tests or waits for one
// does the work, so a step needs no hand-over between threads; a background thread may help.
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
  // Null unless the job has GPUs.
  NcclTransport* nccl() const { return gpu_.get(); }

  // One that nobody holds any more, so that a steady step allocates none.
  std::shared_ptr<Collective> NewCollective(Signature::Kind kind, absl::string_view label = {});
  Work Start(std::shared_ptr<Collective> collective);
  // Does what can be done without waiting.
  void Advance();
  // For the thread that started it.
  void WaitFor(Collective& collective);

  // Held by the GradientSync whose buckets may start. Null while another holds it.
  std::shared_ptr<void> TakeGradientTurn() {
    return gradient_turn_.use_count() == 1 ? gradient_turn_ : nullptr;
  }

  Work BitwiseOr(std::span<std::byte> bits, absl::string_view label) override;
  Work BroadcastFromChief(std::span<const Memory> tensors, absl::string_view label) override;
  absl::Status GatherSlices(std::span<const Memory> tensors, absl::string_view label) override;
  uint64_t started() const override { return started_; }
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
  Task Run(Collective& collective);
  Task MoveData(Collective& collective);
  const Parts& CutIntoParts(const Collective& collective);
  absl::Status Admit(Collective& collective);
  void Drive(const Collective& collective);
  void SetDriven(bool driven);
  void Sleep(std::chrono::nanoseconds duration);
  uint64_t Rounds() const;
  void FailAll(const absl::Status& reason);  // Needs drive_mutex_.
  void ProgressInBackground();

  const std::string transport_;
  const std::shared_ptr<const Cancellation> interrupt_;
  const std::shared_ptr<ActivityTracker> activity_;
  const bool has_own_core_;
  std::shared_ptr<NcclTransport> gpu_;
  WaitMonitor wait_monitor_;
  const char* refusal_ = nullptr;
  uint64_t started_ = 0;
  std::vector<std::shared_ptr<Collective>> reusable_;
  const std::shared_ptr<void> gradient_turn_ = std::make_shared<char>();

  // It is held while a collective runs, and guards this block. The block has no annotations, since
  // clang cannot follow a lock into the coroutines that use it.
  std::mutex drive_mutex_;
  Group all_;
  std::optional<Hosts> hosts_;
  Parts parts_;
  std::optional<Task> running_;

  Mutex queue_mutex_;  // Taken after drive_mutex_.
  std::condition_variable queue_changed_;
  // Their Works keep them alive until they are done. Whoever drives may read the first unlocked.
  std::atomic<Collective*> first_ = nullptr;
  Collective* last_ ABSL_GUARDED_BY(queue_mutex_) = nullptr;
  std::optional<Failure> failure_ ABSL_GUARDED_BY(queue_mutex_);
  bool is_driven_ ABSL_GUARDED_BY(queue_mutex_) = false;  // By a thread that waits.
  bool withdrawn_ ABSL_GUARDED_BY(queue_mutex_) = false;
  bool background_enabled_ ABSL_GUARDED_BY(queue_mutex_) = false;

  std::thread background_;
};

}  // namespace convoy
