// In place of collectives/nccl/, in a build without CUDA.
#include "collectives/nccl.h"

namespace convoy {
namespace {

absl::Status WhyNoNccl() { return absl::NotFoundError("convoy was built without NCCL"); }

}  // namespace

absl::StatusOr<int> NcclVersion() { return WhyNoNccl(); }
absl::StatusOr<std::string> MakeNcclId() { return WhyNoNccl(); }

absl::StatusOr<std::unique_ptr<NcclCommunicator>> StartNccl(const std::string& /*id*/, int /*rank*/,
                                                            int /*size*/) {
  return WhyNoNccl();
}

}  // namespace convoy
