#include "collectives/engine.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "collectives/backoff.h"
#include "collectives/gpu_transport.h"
#include "core/errors.h"

namespace convoy {

using Kind = Signature::Kind;

CollectiveEngine::CollectiveEngine(Fabrics fabrics, std::shared_ptr<const Cancellation> interrupt,
                                   std::shared_ptr<ActivityTracker> activity)
    : transport_(std::move(fabrics.transport)),
      interrupt_(std::move(interrupt)),
      activity_(std::move(activity)),
      all_(std::move(fabrics.all)) {
  if (fabrics.host) host_.emplace(std::move(fabrics.host));
  if (fabrics.leaders) leaders_.emplace(std::move(fabrics.leaders));
}

CollectiveEngine::~CollectiveEngine() { SetBackgroundProgress(false); }

std::string CollectiveEngine::transport() const {
  if (!gpu_) return transport_;
  return absl::StrCat(absl::StrContains(transport_, " and ") ? "NCCL, " : "NCCL and ", transport_);
}

Task CollectiveEngine::Run(Collective& collective) {
  const Signature& signature = collective.header.signature;
  co_await all_.Agree(collective.header, collective);
  if (signature.on_gpu) {
    co_await gpu_->Launch(collective, all_.headers());
  } else if (signature.kind == Kind::kAllReduce) {
    // A mean of rounded means would not be the rounded mean.
    const bool splits = signature.op != ReduceOp::kMean || IsFloat(signature.dtype);
    const bool by_host = host_ && splits && !all_.RidesWithHeader(signature);
    Task all_reduce = by_host ? AllReduceByHost(collective) : all_.AllReduce(collective);
    co_await all_reduce;
  } else if (signature.kind == Kind::kBroadcast) {
    co_await all_.Broadcast(collective.whole, signature.root);
  } else if (signature.kind == Kind::kAllGather) {
    co_await all_.AllGather(collective);
  } else if (signature.kind == Kind::kReduceScatter) {
    co_await all_.ReduceScatter(collective);
  }
}

// Within each host first, so that only one rank of a host uses the network.
Task CollectiveEngine::AllReduceByHost(Collective& collective) {
  co_await host_->Agree(collective.header, collective);
  co_await host_->AllReduce(collective);
  if (leaders_) {
    Header for_host = collective.header;
    for_host.weight = host_->total_weight();
    co_await leaders_->Agree(for_host, collective);
    co_await leaders_->AllReduce(collective);
  }
  co_await host_->Broadcast(collective.whole, 0);
}

absl::Status CollectiveEngine::Admit(Collective& collective) {
  const Signature& signature = collective.header.signature;
  if (signature.on_gpu && !gpu_) {
    collective.misuse = "this job has no GPUs. Call Job::ChooseDevice first, on every rank.";
  }
  if (refuses()) collective.misuse = refusal_;
  if (!collective.misuse.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("Cannot start ", signature.ToString(), ": ", collective.misuse));
  }
  if (interrupt_->cancelled()) return interrupt_->reason();
  return signature.on_gpu ? gpu_->MarkInputs(collective) : absl::OkStatus();
}

Work CollectiveEngine::Start(std::shared_ptr<Collective> collective) {
  ++started_;
  if (const absl::Status admitted = Admit(*collective); !admitted.ok()) Abort(admitted);
  {
    const std::scoped_lock lock(queue_mutex_);
    if (encoded_error_.empty() && !withdrawn_) {
      queue_.push_back(collective);
    } else {
      collective->encoded_error =
          encoded_error_.empty() ? EncodeStatus(EndOfInput()) : encoded_error_;
      collective->done = true;
    }
  }
  Advance();
  if (background_.joinable() && !collective->done) queue_changed_.notify_one();
  return {shared_from_this(), std::move(collective)};
}

std::shared_ptr<Collective> CollectiveEngine::Front() {
  const std::scoped_lock lock(queue_mutex_);
  return queue_.empty() ? nullptr : queue_.front();
}

void CollectiveEngine::Advance() {
  const std::unique_lock drive(drive_mutex_, std::try_to_lock);
  if (!drive) return;  // Another thread is at it.
  while (const std::shared_ptr<Collective> collective = Front()) {
    if (!running_) running_.emplace(Run(*collective));
    if (!running_->Poll()) {
      if (interrupt_->cancelled()) FailAll(interrupt_->reason());
      return;
    }
    const absl::Status status = CatchExceptions([this] { running_->RethrowIfFailed(); });
    if (!status.ok()) {
      FailAll(status);
      return;
    }
    running_.reset();
    const std::scoped_lock lock(queue_mutex_);
    queue_.pop_front();
    collective->done = true;
  }
}

void CollectiveEngine::WaitFor(Collective& collective) {
  if (!collective.done) Drive(collective);
  if (!std::exchange(collective.gpu.has_begun, false)) return;
  const absl::Status ordered = gpu_->HandBack(collective);
  if (ordered.ok() || !collective.encoded_error.empty()) return;
  collective.encoded_error = EncodeStatus(ordered);
  Abort(ordered);
}

void CollectiveEngine::Drive(const Collective& collective) {
  const ActivityScope scope(*activity_, Activity::kCollectiveWait, "a collective");
  Backoff backoff(std::chrono::milliseconds(20));
  uint64_t rounds = Rounds();
  for (Advance(); !collective.done; Advance()) {
    if (const uint64_t now = Rounds(); std::exchange(rounds, now) != now) ActivityScope::Progress();
    if (backoff.Pause(rounds) && wait_monitor_) {
      if (const absl::Status status = wait_monitor_(); !status.ok()) Abort(status);
    }
  }
}

uint64_t CollectiveEngine::Rounds() const {
  return all_.rounds() + (host_ ? host_->rounds() : 0) + (leaders_ ? leaders_->rounds() : 0);
}

void CollectiveEngine::FailAll(const absl::Status& reason) {
  running_.reset();
  const std::string encoded = EncodeStatus(reason);
  const std::scoped_lock lock(queue_mutex_);
  if (IsEndOfInput(reason)) {
    withdrawn_ = true;
  } else if (encoded_error_.empty()) {
    encoded_error_ = encoded;
    if (gpu_) gpu_->monitor().Stop(reason);
  }
  for (const std::shared_ptr<Collective>& collective : queue_) {
    collective->encoded_error = encoded;
    collective->done = true;
  }
  queue_.clear();
}

void CollectiveEngine::Abort(const absl::Status& reason) {
  const std::scoped_lock drive(drive_mutex_);
  FailAll(reason);
}

absl::Status CollectiveEngine::Withdraw() {
  const absl::Status status = Start(Collective::Make(Kind::kWithdrawal)).Wait();
  return IsEndOfInput(status) ? absl::OkStatus() : status;
}

void CollectiveEngine::Resume() {
  const std::scoped_lock lock(queue_mutex_);
  withdrawn_ = false;
}

absl::Status CollectiveEngine::Regroup(absl::string_view label) {
  while (true) {
    absl::Status status = Start(Collective::Make(Kind::kBarrier, label)).Wait();
    if (!IsEndOfInput(status)) return status;
    Resume();
  }
}

void CollectiveEngine::SetBackgroundProgress(bool enabled) {
  if (enabled == background_.joinable()) return;
  {
    const std::scoped_lock lock(queue_mutex_);
    background_enabled_ = enabled;
  }
  if (enabled) {
    background_ = std::thread(&CollectiveEngine::ProgressInBackground, this);
  } else {
    queue_changed_.notify_one();
    background_.join();
  }
}

void CollectiveEngine::ProgressInBackground() {
  // Soon asleep, since the core may be one that the backward pass needs.
  Backoff backoff(std::chrono::microseconds(100));
  while (true) {
    {
      std::unique_lock lock(queue_mutex_);
      queue_changed_.wait(lock, [this] { return !queue_.empty() || !background_enabled_; });
      if (!background_enabled_) return;
    }
    Advance();
    backoff.Pause(Rounds());
  }
}

}  // namespace convoy
