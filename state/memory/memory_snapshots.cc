#include "state/memory/memory_snapshots.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checkpoint/internal/checkpoint_source.h"
#include "control/internal/run_status.h"
#include "core/internal/environment.h"
#include "core/internal/this_host.h"
#include "keeper/internal/available_memory.h"
#include "keeper/internal/kept_snapshot.h"

namespace convoy {

std::unique_ptr<MemorySnapshots> MemorySnapshots::CreateIfOffered(Job& job, const StateList& list,
                                                                  const RunAccess& run,
                                                                  SaveStarter& starter) {
  std::optional<std::string> ticket = FromEnvironment(kKeeperVariable);
  // Ranks that are threads have no attempt, even in a process that the launcher has started.
  if (!ticket || job.services().vitals().settings().attempt == 0) return nullptr;
  return std::make_unique<MemorySnapshots>(job, list, run, starter, *std::move(ticket));
}

MemorySnapshots::MemorySnapshots(Job& job, const StateList& list, const RunAccess& run,
                                 SaveStarter& starter, std::string ticket)
    : job_(job), list_(list), run_(run), starter_(starter), ticket_(std::move(ticket)) {}

bool MemorySnapshots::IsReady() {
  if (!keepers_ || !starter_.IsIdle()) return false;
  Wait();
  if (has_given_up_ || is_barred_) return false;
  const Time now = std::chrono::steady_clock::now();
  if (absl::FromChrono(now - last_began_) < budget_.period()) return false;
  if (!waits_for_checkpoint_ || !job_.is_chief()) return true;
  const auto checkpoints = ListCheckpoints(run_.files, run_.paths.root());
  if (checkpoints.ok() && !checkpoints->empty()) return true;
  last_began_ = now;
  return false;
}

absl::Status MemorySnapshots::Take(int64_t step) {
  const ActivityScope scope(job_.services().activity(), Activity::kSave,
                            "taking a snapshot in memory");
  last_began_ = std::chrono::steady_clock::now();
  const SaveStarter::Plan plan{.step = step,
                               .doing = absl::StrCat("taking a snapshot of step ", step),
                               .writers = job_.size(),
                               .most_bytes = MostBytesToCopy()};
  // Until the job is past the step at which it failed, the cause may be in every new snapshot.
  auto target = std::make_shared<MemoryTarget>(job_, run_, *keepers_, step,
                                               step < failed_step_ ? resumes_ : 0);
  is_taking_ = true;
  auto started = starter_.Start(plan, {.run_start = run_.run_start}, target);
  is_taking_ = false;
  if (!started.ok()) {
    if (job_.services().failure()->cancelled() || IsEndOfInput(started.status())) {
      return started.status();
    }
    GiveUp(started.status());
    return absl::OkStatus();
  }
  save_ = *std::move(started);
  unconfirmed_ = target_ = std::move(target);
  time_to_start_ = absl::FromChrono(std::chrono::steady_clock::now() - last_began_);
  time_in_saves_at_start_ = TimeInSaves();
  return absl::OkStatus();
}

void MemorySnapshots::Confirm() {
  if (unconfirmed_) std::exchange(unconfirmed_, nullptr)->Confirm();
}

void MemorySnapshots::Distrust() {
  if (!std::exchange(is_barred_, true)) TellHead(wire::KeeperRequest::DISTRUSTED);
}

void MemorySnapshots::Discard() {
  is_barred_ = true;
  TellHead(wire::KeeperRequest::REJECTED);
}

absl::StatusOr<std::optional<ResumedFromMemory>> MemorySnapshots::Resume() {
  Abandon();
  is_barred_ = false;
  keepers_.emplace(ticket_, Caller(job_.services().background().interrupt));
  auto resumed =
      ResumeFromMemory(job_, list_, *keepers_,
                       job_.is_chief() ? AskForSnapshot() : wire::KeeperReply(), starter_.buffer());
  last_began_ = std::chrono::steady_clock::now();
  return resumed;
}

void MemorySnapshots::Drop() {
  Abandon();
  if (job_.is_chief()) TellHead(wire::KeeperRequest::UNUSABLE);
}

void MemorySnapshots::Wait() {
  if (!save_) return;
  const absl::Status outcome = save_->Wait();
  // The next snapshot may succeed after these two. The guards deal with values that are not finite.
  const bool may_pass = save_->was_torn() || absl::IsOutOfRange(outcome);
  starter_.Retire(save_);
  // On a core of its own, the saving thread only competes for the memory and the network.
  const absl::Duration in_background = target_->processor_time() / (HasSpareCore() ? 8 : 1);
  budget_.Charge(time_to_start_ + (TimeInSaves() - time_in_saves_at_start_) + in_background);
  target_.reset();
  if (!outcome.ok() && !may_pass && !job_.services().failure()->cancelled()) GiveUp(outcome);
}

KeeperCaller MemorySnapshots::Caller(std::shared_ptr<const Cancellation> interrupt) const {
  return {job_.services().vitals().settings().attempt, std::move(interrupt)};
}

// It uses a link of its own, since a save may be using the others. A head that cannot be reached
// has ended, and its snapshot with it.
void MemorySnapshots::TellHead(wire::KeeperRequest::Reason reason) const {
  Keepers(ticket_, Caller()).Discard(reason).IgnoreError();
}

wire::KeeperReply MemorySnapshots::AskForSnapshot() {
  const absl::StatusOr<wire::DiskState> disk = ReadDiskState(run_.files, run_.paths.root());
  absl::StatusOr<wire::KeeperReply> offer = disk.ok() ? keepers_->Resume(*disk) : disk.status();
  if (!offer.ok()) {
    GiveUp(offer.status());
    return {};
  }
  has_given_up_ |= offer->is_short_of_memory();  // An earlier attempt has said so.
  resumes_ = offer->entry().resumes();
  const auto status = ReadRunStatus(job_.services().vitals().settings().run_dir);
  if (status.ok() && !status->failures.empty()) {
    failed_step_ = status->failures.back().verdict.step.value_or(0);
  }
  shares_host_with_head_ = keepers_->HostOfHead().value_or("") == job_.host();
  return *std::move(offer);
}

// The copy and the keeper's two files may take half of what the host's ranks leave available.
uint64_t MemorySnapshots::MostBytesToCopy() const {
  const uint64_t share = AvailableMemory() / job_.local_size() / 2 / 3;
  return starter_.copied_bytes() + std::min(share, AvailableAddressSpace() / 2);
}

absl::Duration MemorySnapshots::TimeInSaves() const {
  return job_.services().activity().TimeInPhases()[static_cast<size_t>(Phase::kSaving)];
}

bool MemorySnapshots::HasSpareCore() const {
  return job_.gpu() || AllowedCores() >= job_.local_size() * (job_.compute_threads() + 1);
}

void MemorySnapshots::GiveUp(const absl::Status& cause) {
  if (std::exchange(has_given_up_, true)) return;
  const bool is_short = absl::IsResourceExhausted(cause);
  if (is_short && starter_.IsIdle()) starter_.buffer().ReleaseFrom(0);
  if (!job_.is_chief()) return;
  if (is_short) TellHead(wire::KeeperRequest::SHORT_OF_MEMORY);
  job_.log().Warning(absl::StrCat(
      is_short ? "Memory is too short for snapshots, so the job runs on checkpoints alone"
               : "A snapshot in memory has failed, so this attempt takes no more",
      ", and a failure may cost the steps since the last checkpoint. The cause: ",
      cause.message()));
}

}  // namespace convoy
