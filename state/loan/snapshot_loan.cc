#include "state/loan/snapshot_loan.h"

#include <utility>

#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/activity.h"
#include "core/internal/macros.h"

namespace convoy {

SnapshotLoan::SnapshotLoan(const Communicator& ranks, std::shared_ptr<HostLoan> host,
                           std::unique_ptr<GpuLoan> gpu)
    : ranks_(ranks), host_(std::move(host)), gpu_(std::move(gpu)) {}

absl::Status SnapshotLoan::Await(const std::optional<OnGpu>& place) {
  if (place) return gpu_ ? gpu_->Precede(place->stream) : absl::OkStatus();
  if (host_->has_ended()) return absl::OkStatus();
  const ActivityScope scope(Activity::kSave, "copying the state for a checkpoint");
  host_->Await();
  return absl::OkStatus();
}

absl::Status SnapshotLoan::Settle() {
  CONVOY_RETURN_IF_ERROR(Await(std::nullopt));
  if (!is_over()) {
    // A recovery may have replaced the transport since the loan began.
    GpuStream stream = gpu_->stream();
    const std::shared_ptr<GpuTransport> transport = ranks_.services().gpu();
    if (!transport) return absl::FailedPreconditionError("The GPUs are no longer connected.");
    CONVOY_RETURN_IF_ERROR(transport->Await({&stream, 1}));
  }
  End();
  return absl::OkStatus();
}

void SnapshotLoan::Keep(std::shared_ptr<void> watcher) {
  const MutexLock lock(mutex_);
  watchers_.push_back(std::move(watcher));
}

void SnapshotLoan::End() {
  host_->End();
  if (!is_over()) return;
  const MutexLock lock(mutex_);
  watchers_.clear();
}

}  // namespace convoy
