// All the tensors that are lent to one snapshot. Start here to follow a loan.
//
// 1. Snapshot::Capture only notes each lent tensor, and makes room for its copy.
// 2. Snapshot::BeginLoan starts a HostLoan and a GpuLoan, and hands this object to the job and to
//    the watchers of state/internal/borrower.h. They call Await before a write.
// 3. The saving thread copies the tensors on the host, waits for the GPU, and ends the loan.
#pragma once

#include <memory>
#include <vector>

#include "convoy/collectives/communicator.h"
#include "core/internal/mutex.h"
#include "job/internal/loan.h"
#include "state/loan/gpu_loan.h"
#include "state/loan/host_loan.h"

namespace convoy {

class SnapshotLoan final : public Loan {
 public:
  // `gpu` is null if no tensor on a GPU is lent. `ranks` is the job's communicator.
  SnapshotLoan(const Communicator& ranks, std::shared_ptr<HostLoan> host,
               std::unique_ptr<GpuLoan> gpu);

  absl::Status Await(const std::optional<OnGpu>& place) override;
  absl::Status Settle() override;
  bool is_over() const override { return host_->has_ended() && (!gpu_ || gpu_->HasFinished()); }

  HostLoan& host() const { return *host_; }
  const GpuLoan* gpu() const { return gpu_.get(); }

  // Holds the result of a Watch until the loan is over.
  void Keep(std::shared_ptr<void> watcher);
  // Ends the loan of the tensors on the host. The whole loan is then over, unless the GPU may still
  // be reading, as after a failure. In that case the tensors stay alive until Settle.
  void End();

 private:
  const Communicator& ranks_;
  const std::shared_ptr<HostLoan> host_;
  const std::unique_ptr<GpuLoan> gpu_;
  Mutex mutex_;
  std::vector<std::shared_ptr<void>> watchers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace convoy
