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
#include "collectives/group.h"
#include "collectives/hosts.h"
#include "collectives/world.h"
#include "core/activity.h"
#include "core/cancellation.h"

namespace convoy {

class GpuTransport;

// Runs a communicator's collectives, one after the other. Whoever starts, tests or waits for one
// does the work, so a step needs no hand-over between threads; a background thread may help.
class CollectiveEngine : public TaskOwner, public std::enable_shared_from_this<CollectiveEngine> {
 public:
  // Once `interrupt` is cancelled, every unfinished or later collective fails with its reason.
  CollectiveEngine(Fabrics fabrics, std::shared_ptr<const Cancellation> interrupt,
                   std::shared_ptr<ActivityTracker> activity = std::make_shared<ActivityTracker>());
  CollectiveEngine(const CollectiveEngine&) = delete;
  CollectiveEngine& operator=(const CollectiveEngine&) = delete;
  ~CollectiveEngine();

  int rank() const { return all_.rank(); }
  int size() const { return all_.size(); }
  std::string transport() const;
  // Null unless the job has GPUs. It is set once, while no collective runs.
  const std::shared_ptr<GpuTransport>& gpu() const { return gpu_; }
  void set_gpu(std::shared_ptr<GpuTransport> gpu) { gpu_ = std::move(gpu); }
  // How many collectives have been started.
  uint64_t started() const { return started_; }

  // One that nobody holds any more, so that a steady step allocates none.
  std::shared_ptr<Collective> NewCollective(Signature::Kind kind, absl::string_view label = {});
  Work Start(std::shared_ptr<Collective> collective);
  // In place. For flags: between hosts, its cost grows only with the logarithm of the ranks.
  Work BitwiseOr(std::span<std::byte> bits, absl::string_view label);
  // Does what can be done without waiting.
  void Advance();
  // For the thread that started it.
  void WaitFor(Collective& collective);

  // For a rank that has run out of input. Whatever collective the others start next ends with
  // EndOfInput, as does every later one on every rank until Resume. Returns once they know.
  absl::Status Withdraw();
  void Resume();
  // A barrier at which a withdrawal, made or still to come, is over.
  absl::Status Regroup(absl::string_view label);

  // Held by the GradientSync whose buckets may start. Null while another holds it.
  std::shared_ptr<void> TakeGradientTurn() {
    return gradient_turn_.use_count() == 1 ? gradient_turn_ : nullptr;
  }

  // Keeps collectives moving while the caller computes. Worth it with a spare core or a network.
  void SetBackgroundProgress(bool enabled);

  // Called now and then during a long wait. An error from it fails the communicator.
  using WaitMonitor = std::function<absl::Status()>;
  void SetWaitMonitor(WaitMonitor monitor) { wait_monitor_ = std::move(monitor); }

  // While there is a reason, starting a collective is an error that gives it, on one rank too.
  // Returns the previous one. `reason` must outlive its use.
  const char* SetRefusal(const char* reason) { return std::exchange(refusal_, reason); }
  bool refuses() const { return refusal_ != nullptr; }

  // Fails every unfinished and later collective. The fabrics are not touched again.
  void Abort(const absl::Status& reason);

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
  std::shared_ptr<GpuTransport> gpu_;
  WaitMonitor wait_monitor_;
  const char* refusal_ = nullptr;
  uint64_t started_ = 0;
  std::vector<std::shared_ptr<Collective>> reusable_;
  const std::shared_ptr<void> gradient_turn_ = std::make_shared<char>();

  std::mutex drive_mutex_;  // Held while a collective runs. Guards this block.
  Group all_;
  std::optional<Hosts> hosts_;
  Parts parts_;
  std::optional<Task> running_;

  std::mutex queue_mutex_;  // Taken after drive_mutex_. Guards this block.
  std::condition_variable queue_changed_;
  // Their Works keep them alive until they are done. Whoever drives may read the first unlocked.
  std::atomic<Collective*> first_ = nullptr;
  Collective* last_ = nullptr;
  std::string encoded_error_;
  bool is_driven_ = false;  // By a thread that waits.
  bool withdrawn_ = false;
  bool background_enabled_ = false;

  std::thread background_;
};

Communicator MakeCommunicator(std::shared_ptr<CollectiveEngine> engine);
CollectiveEngine& EngineOf(const Communicator& communicator);

}  // namespace convoy
