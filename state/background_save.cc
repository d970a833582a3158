#include "state/background_save.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/segments.h"
#include "control/internal/run_status.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {
namespace {

// How long to wait for the other ranks after the job has failed. The failure may have kept a rank
// from starting its part of the save, so that wait is short. Once all ranks have started, they get
// time to finish.
constexpr absl::Duration kPatienceToStart = absl::Seconds(2);
constexpr absl::Duration kPatienceToFinish = absl::Minutes(10);

}  // namespace

bool IsStorageFailure(const absl::Status& outcome) {
  return absl::IsResourceExhausted(outcome) || absl::IsInternal(outcome);
}

BackgroundSave::BackgroundSave(Job& job, RunAccess& run, Snapshot snapshot, Manifest manifest,
                               const RetentionPolicy& retention, DifferingCopies& copies)
    : run_(run),
      snapshot_(std::move(snapshot)),
      copies_(copies),
      manifest_(std::move(manifest)),
      retention_(retention),
      location_{job.rank(), job.host(), manifest_.step, "saving a checkpoint"},
      has_gpu_(job.gpu().has_value()),
      log_(job.log()),
      vitals_(job.services().vitals()),
      step_time_(vitals_.step_time()),
      background_(job.services().background()),
      job_failure_(job.services().failure()) {
  snapshot_.BeginLoan(job);
  thread_ = std::thread([this] { Run(); });
  SnapshotLoan* const loan = snapshot_.loan();
  if (loan != nullptr && !loan->host().is_safe()) loan->host().Await();
}

BackgroundSave::~BackgroundSave() { Wait().IgnoreError(); }

absl::Status BackgroundSave::Wait() {
  constexpr absl::Duration kTick = absl::Milliseconds(50);
  const ActivityScope scope(*vitals_.activity(), Activity::kSave,
                            "waiting for a checkpoint to be written");
  absl::Duration since_failure;
  while (!outcome_.WaitFor(kTick)) {
    if (job_failure_->cancelled()) since_failure += kTick;
    if (since_failure > (all_ranks_came_ ? kPatienceToFinish : kPatienceToStart)) {
      background_.interrupt->Cancel(job_failure_->reason());
    }
  }
  if (thread_.joinable()) thread_.join();
  return outcome_.reason();
}

void BackgroundSave::Run() {
  const ActivityScope scope(*vitals_.activity(), Activity::kSave, "writing a checkpoint");
  Agreement ranks(communicator_);
  absl::Status status = CatchExceptions([&] { return Save(ranks); });
  EndLoan();
  // Tell the other ranks about an exception. They already know about any other error.
  if (!status.ok()) status = ranks.Agree("giving up a save", Describe(status));
  if (status.ok()) vitals_.MarkSaved(step_time_);
  if (run_.directory && status.ok()) {
    const absl::Status trimmed =
        CatchExceptions([&] { return run_.directory->Trim(retention_, manifest_.step); });
    if (!trimmed.ok()) log_.Warning(absl::StrCat("An old checkpoint stays. ", trimmed.message()));
  } else if (run_.directory) {
    // If this fails, the next job to open the run directory removes the leftovers.
    run_.directory->Discard(manifest_.step).IgnoreError();
  }
  vitals_.set_saving(false);
  outcome_.Cancel(status);
}

void BackgroundSave::EndLoan() const {
  if (SnapshotLoan* const loan = snapshot_.loan()) loan->End();
}

// Waits for the snapshot's copies from the GPU. An error here must fail the job, so it gets a code
// that is not tolerated as a storage failure.
absl::Status BackgroundSave::AwaitCopies() {
  absl::Status status = snapshot_.AwaitCopies(*background_.interrupt);
  if (status.ok()) return status;
  return {IsStorageFailure(status) ? absl::StatusCode::kUnknown : status.code(),
          absl::StrCat("The GPU has not finished the step: ", status.message())};
}

absl::Status BackgroundSave::CopyLentOnesThatDiffer(Agreement& ranks) {
  CONVOY_ASSIGN_OR_RETURN(const bool differ, copies_.FindMoreLargeOnes(ranks, snapshot_));
  if (!differ) return absl::OkStatus();
  return ranks.Agree("copying tensors that differ",
                     Describe(snapshot_.CopyOnEveryRank(copies_.large_ones())));
}

absl::Status BackgroundSave::CheckNotTorn(Agreement& ranks) {
  CONVOY_ASSIGN_OR_RETURN(const bool differ, DifferingCopies::WatchedOnesDiffer(ranks, snapshot_));
  CONVOY_ASSIGN_OR_RETURN(
      const auto torn,
      ranks.ExchangeNumbers("checking the copies", absl::OkStatus(), snapshot_.IsTorn() ? 1 : 0));
  if (!differ && std::ranges::count(torn, 1) == 0) return absl::OkStatus();
  was_torn_ = true;
  vitals_.AskToSave();
  return Describe(absl::FailedPreconditionError(absl::StrCat(
      "Weights or optimizer state on the GPU ", differ ? "differ between the ranks, or " : "",
      "were written through a raw pointer while they were being copied. From now on, saves copy "
      "them before training goes on, so save again")));
}

absl::Status BackgroundSave::Save(Agreement& ranks) {
  CONVOY_RETURN_IF_ERROR(ranks.Agree("starting a save", Describe(AwaitCopies())));
  all_ranks_came_ = true;
  vitals_.set_saving(true);
  CONVOY_RETURN_IF_ERROR(snapshot_.CheckAcrossRanks(ranks));
  CONVOY_RETURN_IF_ERROR(CopyLentOnesThatDiffer(ranks));
  EndLoan();
  if (has_gpu_) CONVOY_RETURN_IF_ERROR(CheckNotTorn(ranks));

  CONVOY_ASSIGN_OR_RETURN(auto parts, copies_.PartsToWrite(ranks, snapshot_));
  absl::StatusOr<DataFile> data = DataFile::Plan(location_.rank, std::move(parts));
  absl::Status status = data.status();
  if (!run_.shared) status.Update(inbox_.Reserve(DataFile::kChunkBytes));
  if (run_.directory) status.Update(AsStorageFailure(run_.directory->Stage(manifest_.step)));
  CONVOY_ASSIGN_OR_RETURN(
      const auto sizes,
      ranks.ExchangeNumbers("staging a save", Describe(status), data.ok() ? data->size() : 0));

  if (data->size() > 0 && (run_.shared || run_.directory)) {
    status = WriteFile(location_.rank, [&](const auto& sink) { return data->Write(sink); });
  }
  if (!run_.shared) status.Update(WriteThroughChief(*data, sizes));
  const absl::StatusOr<std::string> record = status.ok() ? data->Record() : status;
  CONVOY_ASSIGN_OR_RETURN(
      const auto records,
      ranks.Exchange("writing a save", Describe(record.status()), record.value_or("")));

  return ranks.Agree("committing a save",
                     Describe(run_.directory ? Commit(records) : absl::OkStatus()));
}

absl::Status BackgroundSave::WriteFile(
    int rank, const std::function<absl::Status(const DataFile::Sink&)>& fill) {
  const auto file =
      run_.files.Create(run_.paths.Staging(manifest_.step, run_.token) / DataFileName(rank));
  if (!file.ok()) return AsStorageFailure(file.status());
  CONVOY_RETURN_IF_ERROR(fill([&](std::span<std::byte> chunk) {
    ActivityScope::Progress();
    return AsStorageFailure((*file)->Append(chunk));
  }));
  return AsStorageFailure((*file)->Sync());
}

// Without a shared directory, each worker in turn broadcasts its file, one chunk at a time, and the
// chief writes it.
absl::Status BackgroundSave::WriteThroughChief(DataFile& data, const std::vector<int64_t>& sizes) {
  absl::Status status;
  for (int rank = 1; rank < communicator_.size(); ++rank) {
    const auto send = [&](std::span<std::byte> chunk) {
      return communicator_.Broadcast(AsTensor(chunk), rank).Wait();
    };
    status.Update(rank == location_.rank ? data.Write(send) : Receive(rank, sizes[rank]));
  }
  return status;
}

absl::Status BackgroundSave::Receive(int rank, uint64_t size) {
  const auto receive = [&](const DataFile::Sink& sink) {
    while (size > 0) {
      const std::span chunk = inbox_.bytes(0, std::min<uint64_t>(size, DataFile::kChunkBytes));
      CONVOY_RETURN_IF_ERROR(communicator_.Broadcast(AsTensor(chunk), rank).Wait());
      size -= chunk.size();
      CONVOY_RETURN_IF_ERROR(sink(chunk));
    }
    return absl::OkStatus();
  };
  absl::Status status = run_.directory && size > 0 ? WriteFile(rank, receive) : absl::OkStatus();
  // The other workers, and the chief after a write error, must still join the remaining broadcasts.
  status.Update(receive([](std::span<std::byte> /*chunk*/) { return absl::OkStatus(); }));
  return status;
}

absl::Status BackgroundSave::Commit(const std::vector<std::string>& records) {
  CONVOY_RETURN_IF_ERROR(MergeRecords(records, manifest_));
  CONVOY_RETURN_IF_ERROR(CheckAttemptIsCurrent(vitals_.settings()));
  return AsStorageFailure(run_.directory->Commit(manifest_));
}

// Gives an I/O error a code that IsStorageFailure accepts. The run directory was usable when it was
// opened, so no error from it counts as wrong usage now.
absl::Status BackgroundSave::AsStorageFailure(const absl::Status& status) const {
  if (status.ok() || absl::IsResourceExhausted(status)) return status;
  Failure failure = Failure::From(status);
  failure.code = absl::StatusCode::kInternal;
  if (!absl::IsNotFound(status)) return failure.ToStatus();
  // Locate the error here, so that Describe does not add that earlier checkpoints are unharmed.
  // They may be gone as well.
  return Locate(Prefix("This step is not saved, since the run directory has lost files. ",
                       WithoutRestart(failure.ToStatus())),
                location_);
}

absl::Status BackgroundSave::Describe(const absl::Status& status) const {
  if (status.ok() || IsLocated(status)) return status;
  Failure failure = Failure::From(status);
  failure.cause = absl::StrCat(absl::StripSuffix(failure.cause, "."),
                               ". This step is not saved; earlier checkpoints are unharmed.");
  return Locate(failure.ToStatus(), location_);
}

}  // namespace convoy
