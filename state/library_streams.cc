#include "state/internal/library_streams.h"

#include <algorithm>

#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constinit LibraryStreams library_streams = nullptr;

std::vector<GpuStream> LibraryStreamsOn(const Gpu* gpu) {
  if (gpu == nullptr || library_streams == nullptr) return {};
  return library_streams(gpu->device());
}

}  // namespace

void SetLibraryStreams(LibraryStreams list) { library_streams = list; }

absl::Status AwaitLibraryStreams(const Communicator& ranks) {
  const std::shared_ptr<GpuTransport> transport = ranks.services().gpu();
  const std::vector<GpuStream> streams = LibraryStreamsOn(transport ? &transport->gpu() : nullptr);
  return streams.empty() ? absl::OkStatus() : transport->Await(streams);
}

absl::Status StreamBracket::Open(Gpu* gpu) {
  gpu_ = gpu;
  library_ = LibraryStreamsOn(gpu);
  if (library_.empty()) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(GatherInCurrent(library_));
  CONVOY_ASSIGN_OR_RETURN(opened_, gpu_->Record(library_.front()));
  return absl::OkStatus();
}

absl::Status StreamBracket::Admit(GpuStream stream) {
  if (std::ranges::count(admitted_, stream) > 0) return absl::OkStatus();
  admitted_.push_back(stream);
  return opened_ ? opened_->Precede(stream) : absl::OkStatus();
}

absl::Status StreamBracket::Close() {
  if (library_.empty()) return absl::OkStatus();
  CONVOY_RETURN_IF_ERROR(GatherInCurrent(admitted_));
  CONVOY_ASSIGN_OR_RETURN(const auto closed, gpu_->Record(library_.front()));
  for (GpuStream stream : library_) CONVOY_RETURN_IF_ERROR(closed->Precede(stream));
  return absl::OkStatus();
}

absl::Status StreamBracket::GatherInCurrent(const std::vector<GpuStream>& streams) const {
  for (GpuStream stream : streams) {
    if (stream == library_.front()) continue;
    CONVOY_ASSIGN_OR_RETURN(const auto queued, gpu_->Record(stream));
    CONVOY_RETURN_IF_ERROR(queued->Precede(library_.front()));
  }
  return absl::OkStatus();
}

}  // namespace convoy
