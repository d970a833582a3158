#include "state/disk_target.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "collectives/internal/segments.h"
#include "control/internal/run_status.h"
#include "core/internal/exceptions.h"
#include "core/internal/macros.h"
#include "job/internal/job_services.h"

namespace convoy {

DiskTarget::DiskTarget(Job& job, RunAccess& run, int64_t step, RetentionPolicy retention)
    : run_(run),
      step_(step),
      retention_(std::move(retention)),
      location_{job.rank(), job.host(), step, "saving a checkpoint"},
      log_(job.log()),
      vitals_(job.services().vitals()),
      step_time_(vitals_.step_time()),
      request_(vitals_.save_request()) {}

// The next save takes the place of this one, and also answers its request.
void DiskTarget::NoteTornCopy() {
  request_ = 0;
  vitals_.AskToSave();
}

absl::Status DiskTarget::Store(Agreement& ranks, absl::StatusOr<DataFile> data,
                               Manifest& manifest) {
  absl::Status status = data.status();
  if (!run_.shared) status.Update(inbox_.Reserve(DataFile::kChunkBytes));
  if (run_.directory) status.Update(AsStorageFailure(run_.directory->Stage(step_)));
  CONVOY_ASSIGN_OR_RETURN(
      const auto sizes,
      ranks.ExchangeNumbers("staging a save", Describe(status), data.ok() ? data->size() : 0));

  if (data->size() > 0 && (run_.shared || run_.directory)) {
    status = WriteFile(location_.rank, [&](const auto& sink) { return data->Write(sink); });
  }
  if (!run_.shared) status.Update(WriteThroughChief(ranks.communicator(), *data, sizes));
  const absl::StatusOr<std::string> record = status.ok() ? data->Record() : status;
  CONVOY_ASSIGN_OR_RETURN(
      const auto records,
      ranks.Exchange("writing a save", Describe(record.status()), record.value_or("")));

  return ranks.Agree("committing a save",
                     Describe(run_.directory ? Commit(records, manifest) : absl::OkStatus()));
}

void DiskTarget::End(const absl::Status& outcome) {
  vitals_.AnswerSave({request_, outcome.ok() ? std::optional(step_) : std::nullopt});
  if (outcome.ok()) vitals_.MarkSaved(step_time_);
  if (run_.directory && outcome.ok()) {
    const auto trim = [this](std::optional<int64_t> in_use) {
      const absl::Status trimmed =
          CatchExceptions([&] { return run_.directory->Trim(retention_, step_, in_use); });
      if (!trimmed.ok()) log_.Warning(absl::StrCat("An old checkpoint stays. ", trimmed.message()));
    };
    run_.mirror ? run_.mirror->FollowSave(trim) : trim(std::nullopt);
  } else if (run_.directory) {
    // If this fails, the next job to open the run directory removes the leftovers.
    run_.directory->Discard(step_).IgnoreError();
  }
  vitals_.set_saving(false);
}

absl::Status DiskTarget::WriteFile(int rank,
                                   const std::function<absl::Status(const DataFile::Sink&)>& fill) {
  const auto file = run_.files.Create(run_.paths.Staging(step_, run_.token) / DataFileName(rank));
  if (!file.ok()) return AsStorageFailure(file.status());
  CONVOY_RETURN_IF_ERROR(fill([&](std::span<std::byte> chunk) {
    ActivityScope::Progress();
    return AsStorageFailure((*file)->Append(chunk));
  }));
  return AsStorageFailure((*file)->Sync());
}

// Without a shared directory, each worker in turn broadcasts its file, one chunk at a time, and the
// chief writes it.
absl::Status DiskTarget::WriteThroughChief(Communicator& ranks, DataFile& data,
                                           const std::vector<int64_t>& sizes) {
  absl::Status status;
  for (int rank = 1; rank < ranks.size(); ++rank) {
    const auto send = [&](std::span<std::byte> chunk) {
      return ranks.Broadcast(AsTensor(chunk), rank).Wait();
    };
    status.Update(rank == location_.rank ? data.Write(send) : Receive(ranks, rank, sizes[rank]));
  }
  return status;
}

absl::Status DiskTarget::Receive(Communicator& ranks, int rank, uint64_t size) {
  const auto receive = [&](const DataFile::Sink& sink) {
    while (size > 0) {
      const std::span chunk = inbox_.bytes(0, std::min<uint64_t>(size, DataFile::kChunkBytes));
      CONVOY_RETURN_IF_ERROR(ranks.Broadcast(AsTensor(chunk), rank).Wait());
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

absl::Status DiskTarget::Commit(const std::vector<std::string>& records, Manifest& manifest) {
  CONVOY_RETURN_IF_ERROR(MergeRecords(records, manifest));
  CONVOY_RETURN_IF_ERROR(CheckAttemptIsCurrent(vitals_.settings()));
  return AsStorageFailure(run_.directory->Commit(manifest));
}

// Gives an I/O error a code that IsStorageFailure accepts. The run directory was usable when it was
// opened, so no error from it counts as wrong usage now.
absl::Status DiskTarget::AsStorageFailure(const absl::Status& status) const {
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

absl::Status DiskTarget::Describe(const absl::Status& status) const {
  if (status.ok() || IsLocated(status)) return status;
  Failure failure = Failure::From(status);
  failure.cause = absl::StrCat(absl::StripSuffix(failure.cause, "."),
                               ". This step is not saved; earlier checkpoints are unharmed.");
  return Locate(failure.ToStatus(), location_);
}

}  // namespace convoy
