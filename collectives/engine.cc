#include "collectives/engine.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "collectives/backoff.h"
#include "collectives/gpu/nccl_transport.h"
#include "collectives/short_slices.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/finite.h"
#include "core/internal/macros.h"

namespace convoy {

using Kind = Signature::Kind;

CollectiveEngine::CollectiveEngine(Fabrics fabrics, std::shared_ptr<const Cancellation> interrupt,
                                   std::shared_ptr<ActivityTracker> activity)
    : transport_(std::move(fabrics.transport)),
      interrupt_(std::move(interrupt)),
      activity_(std::move(activity)),
      has_own_core_(fabrics.has_own_core),
      all_(std::move(fabrics.all)) {
  if (fabrics.host) {
    hosts_.emplace(rank(), std::move(fabrics.host), std::move(fabrics.rail),
                   std::move(fabrics.ranks));
  }
}

CollectiveEngine::~CollectiveEngine() { SetBackgroundProgress(false); }

std::shared_ptr<GpuTransport> CollectiveEngine::gpu() const { return gpu_; }

void CollectiveEngine::set_gpu(std::shared_ptr<GpuTransport> gpu) {
  gpu_ = std::static_pointer_cast<NcclTransport>(std::move(gpu));
  leaders_headers_.resize(size());
}

std::string CollectiveEngine::transport() const {
  if (!gpu_) return transport_;
  return absl::StrCat(absl::StrContains(transport_, " and ") ? "NCCL, " : "NCCL and ", transport_);
}

Task CollectiveEngine::Run(Collective& collective) {
  Signature& signature = collective.header.signature;
  if (collective.role == Collective::Role::kFollower) {
    ++followers_;
    co_await gpu_->Launch(collective, leaders_headers_);
    co_return;
  }
  signature.followers = std::exchange(followers_, 0);
  ++header_rounds_;
  co_await all_.Agree(collective);
  if (collective.role == Collective::Role::kLeader) {
    leaders_headers_.assign(all_.headers().begin(), all_.headers().end());
  }
  if (signature.kind != Kind::kBarrier && !all_.IsSmall(signature)) co_await MoveData(collective);
}

Task CollectiveEngine::MoveData(Collective& collective) {
  const Signature& signature = collective.header.signature;
  if (signature.on_gpu) return gpu_->Launch(collective, all_.headers());
  if (collective.part_plan != nullptr) return all_.FinishPartTree(collective);
  if (signature.kind == Kind::kBroadcast) return all_.Broadcast(collective.whole, signature.root);
  if (signature.kind == Kind::kBitwiseOr) return all_.BitwiseOr(collective.whole);
  if (signature.kind == Kind::kAllReduce) {
    // An integer mean cannot be computed host by host, since a mean of rounded means differs from
    // the rounded mean.
    const bool splits = signature.op != ReduceOp::kMean || IsFloat(signature.dtype);
    if (hosts_ && splits) return hosts_->AllReduce(collective, all_.headers());
    return all_.AllReduce(collective, collective.whole);
  }
  if (signature.kind == Kind::kReduceScatter) {
    if (hosts_ && signature.sliced) return hosts_->ReduceScatter(collective, all_.headers());
    return all_.ReduceScatter(collective, CutIntoParts(collective), collective.part.data());
  }
  if (hosts_ && signature.sliced) return hosts_->AllGather(collective);
  const Parts& parts = CutIntoParts(collective);
  if (!collective.part.empty()) {
    const size_t place = std::reduce(parts.sizes.begin(), parts.sizes.begin() + rank());
    parts.bytes.ForEach(place, collective.part.size(), [&](std::span<std::byte> own, size_t) {
      if (own.data() != collective.part.data()) std::ranges::copy(collective.part, own.begin());
    });
  }
  return all_.AllGather(parts);
}

const Parts& CollectiveEngine::CutIntoParts(const Collective& collective) {
  if (collective.header.signature.sliced) {
    parts_.CutIntoSlices(collective.whole, collective.header.signature.dtype, size());
  } else {
    parts_.bytes = collective.whole;
    parts_.sizes.resize(size());
    std::ranges::transform(all_.headers(), parts_.sizes.begin(), &Header::part_bytes);
  }
  return parts_;
}

std::shared_ptr<Collective> CollectiveEngine::NewCollective(Kind kind, absl::string_view label) {
  constexpr size_t kMostReusable = 16;
  const auto spare = std::ranges::find_if(
      reusable_, [](const auto& known) { return known.use_count() == 1 && known->done; });
  const bool is_new = spare == reusable_.end();
  auto collective = is_new ? std::make_shared<Collective>() : *spare;
  if (is_new && reusable_.size() < kMostReusable) reusable_.push_back(collective);
  collective->Reset(kind, label);
  return collective;
}

Work CollectiveEngine::BitwiseOr(std::span<std::byte> bits, absl::string_view label) {
  auto collective = NewCollective(Kind::kBitwiseOr, label);
  collective->AddTensor({.bytes = bits});
  return Start(std::move(collective));
}

Work CollectiveEngine::BroadcastFromChief(std::span<const Memory> tensors,
                                          absl::string_view label) {
  auto collective = NewCollective(Kind::kBroadcast, label);
  for (const Memory& tensor : tensors) collective->AddTensor(tensor);
  return Start(std::move(collective));
}

std::shared_ptr<Collective> CollectiveEngine::NewGather(DType dtype,
                                                        std::span<const Memory> tensors,
                                                        absl::string_view label) {
  auto collective = NewCollective(Kind::kAllGather, label);
  collective->header.signature.dtype = dtype;
  collective->header.signature.sliced = true;
  for (const Memory& tensor : tensors) {
    if (tensor.dtype == dtype) collective->AddTensor(tensor);
  }
  return collective;
}

absl::Status CollectiveEngine::GatherSlices(std::span<const Memory> tensors,
                                            absl::string_view label) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    if (std::ranges::count(tensors, dtype, &Memory::dtype) == 0) continue;
    CONVOY_RETURN_IF_ERROR(Start(NewGather(dtype, tensors, label)).Wait());
  }
  return absl::OkStatus();
}

Work CollectiveEngine::SumForUpdate(const Memory& tensor, absl::string_view label, bool follows) {
  auto collective = NewCollective(Kind::kAllReduce, label);
  collective->AddTensor(tensor);
  collective->SetReduction(tensor.dtype, {});
  return follows ? StartAsFollower(std::move(collective)) : Start(std::move(collective));
}

Work CollectiveEngine::GatherForUpdate(std::span<const Memory> tensors, absl::string_view label) {
  return StartAsFollower(NewGather(tensors.front().dtype, tensors, label));
}

Work CollectiveEngine::StartAsFollower(std::shared_ptr<Collective> collective) {
  if (collective->header.signature.on_gpu) collective->role = Collective::Role::kFollower;
  return Start(std::move(collective));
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
    const MutexLock lock(queue_mutex_);
    if (!failure_ && !withdrawn_) {
      collective->done.store(false, std::memory_order_relaxed);
      collective->next = nullptr;
      if (Collective* before = std::exchange(last_, collective.get())) {
        before->next = last_;
      } else {
        first_.store(last_, std::memory_order_release);
      }
    } else {
      collective->failure = failure_.value_or(Failure::From(EndOfInput()));
    }
  }
  Advance();
  if (background_.joinable() && !collective->done) queue_changed_.notify_one();
  return {shared_from_this(), std::move(collective)};
}

void CollectiveEngine::Advance() {
  const std::unique_lock drive(drive_mutex_, std::try_to_lock);
  if (!drive) return;  // Another thread is advancing the queue.
  while (Collective* collective = first_) {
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
    const MutexLock lock(queue_mutex_);
    first_.store(collective->next, std::memory_order_release);
    if (collective == last_) last_ = nullptr;
    collective->done.store(true, std::memory_order_release);
  }
}

void CollectiveEngine::WaitFor(Collective& collective) {
  if (!collective.done) Drive(collective);
  if (!std::exchange(collective.gpu.has_begun, false)) return;
  const absl::Status ordered = gpu_->HandBack(collective);
  if (ordered.ok() || collective.failure) return;
  collective.failure = Failure::From(ordered);
  Abort(ordered);
}

void CollectiveEngine::Drive(const Collective& collective) {
  // Poll a few times before opening an ActivityScope. When the ranks arrive together, a small
  // collective takes less time than recording the wait would.
  constexpr int kUnaccountedPolls = 16;
  for (int poll = 0; has_own_core_ && poll < kUnaccountedPolls; ++poll) {
    Advance();
    if (collective.done) return activity_->Progress();
  }
  const ActivityScope scope(*activity_, Activity::kCollectiveWait, "a collective");
  Backoff backoff = has_own_core_ ? Backoff::OnOwnCore() : Backoff::OnSharedCore();
  SetDriven(true);
  const absl::Cleanup undrive = [this] { SetDriven(false); };
  uint64_t rounds = Rounds();
  for (Advance(); !collective.done; Advance()) {
    if (const uint64_t now = Rounds(); std::exchange(rounds, now) != now) ActivityScope::Progress();
    const std::optional<Backoff::Duration> sleep = backoff.Poll(rounds);
    if (!sleep) continue;
    Sleep(*sleep);
    if (!wait_monitor_) continue;
    if (const absl::Status status = wait_monitor_(); !status.ok()) Abort(status);
  }
}

// The background thread pauses while a waiting thread drives the queue, since it could only get in
// the way.
void CollectiveEngine::SetDriven(bool driven) {
  if (!background_.joinable()) return;
  {
    const MutexLock lock(queue_mutex_);
    is_driven_ = driven;
  }
  if (!driven && first_ != nullptr) queue_changed_.notify_one();
}

// Sleeps until a peer wakes this rank if the fabric supports that, and otherwise for `duration`.
void CollectiveEngine::Sleep(std::chrono::nanoseconds duration) {
  if (const std::unique_lock drive(drive_mutex_, std::try_to_lock); drive) {
    if (!running_) return;
    if (all_.Sleep(Backoff::kLongestSleep)) return;
    if (hosts_ && hosts_->Sleep(Backoff::kLongestSleep)) return;
  }
  std::this_thread::sleep_for(duration);
}

uint64_t CollectiveEngine::Rounds() const {
  return all_.rounds() + (hosts_ ? hosts_->rounds() : 0);
}

void CollectiveEngine::FailAll(const absl::Status& reason) {
  running_.reset();
  const Failure failure = Failure::From(reason);
  const MutexLock lock(queue_mutex_);
  if (IsEndOfInput(reason)) {
    withdrawn_ = true;
  } else if (!failure_) {
    failure_ = failure;
    if (gpu_) gpu_->monitor().Stop(reason);
  }
  last_ = nullptr;
  for (Collective* next = first_.exchange(nullptr); next != nullptr;) {
    Collective* collective = std::exchange(next, next->next);
    collective->failure = failure;
    collective->done = true;
  }
}

void CollectiveEngine::Abort(const absl::Status& reason) {
  const std::scoped_lock drive(drive_mutex_);
  FailAll(reason);
}

absl::Status CollectiveEngine::Withdraw() {
  const absl::Status status = Start(NewCollective(Kind::kWithdrawal)).Wait();
  return IsEndOfInput(status) ? absl::OkStatus() : status;
}

void CollectiveEngine::Resume() {
  const MutexLock lock(queue_mutex_);
  withdrawn_ = false;
}

absl::Status CollectiveEngine::Regroup(absl::string_view label) {
  while (true) {
    absl::Status status = Start(NewCollective(Kind::kBarrier, label)).Wait();
    if (!IsEndOfInput(status)) return status;
    Resume();
  }
}

void CollectiveEngine::SetBackgroundProgress(bool enabled) {
  if (enabled == background_.joinable()) return;
  {
    const MutexLock lock(queue_mutex_);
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
  AskForShortTimeSlices();
  Backoff backoff = Backoff::InBackground();
  while (true) {
    {
      MutexLock lock(queue_mutex_);
      while (background_enabled_ && (first_ == nullptr || is_driven_)) queue_changed_.wait(lock);
      if (!background_enabled_) return;
    }
    Advance();
    backoff.Pause(Rounds());
  }
}

}  // namespace convoy
