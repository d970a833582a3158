#include "collectives/internal/readback.h"

#include <algorithm>

#include "collectives/gpu/readback_slots.h"
#include "collectives/internal/gpu_copies.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/macros.h"

namespace convoy {

absl::Status ReadbackSlots::Grow(Gpu& gpu) {
  constexpr size_t kSlotsInBlock = 256;
  CONVOY_ASSIGN_OR_RETURN(const auto block,
                          gpu.AllocatePinned(kSlotsInBlock * Readback::kMostBytes));
  for (size_t i = 0; i < kSlotsInBlock; ++i) {
    slots_.push_back(
        std::make_shared<Slot>(Slot{.bytes = {block, block.get() + (i * Readback::kMostBytes)}}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<ReadbackSlots::Slot>> ReadbackSlots::Take(Gpu& gpu) {
  for (size_t tried = 0; tried < slots_.size(); ++tried) {
    const std::shared_ptr<Slot>& slot = slots_[next_++ % slots_.size()];
    if (slot.use_count() > 1) continue;
    CONVOY_ASSIGN_OR_RETURN(const bool is_idle, slot->written ? slot->written->HasPassed() : true);
    if (is_idle) return slot;
  }
  next_ = slots_.size();
  CONVOY_RETURN_IF_ERROR(Grow(gpu));
  return slots_[next_++];
}

struct Readback::InFlight {
  std::weak_ptr<GpuTransport> transport;
  std::shared_ptr<ReadbackSlots::Slot> slot;
  GpuTransport::Mark mark;
  bool has_arrived = false;
};

absl::StatusOr<Readback> Readback::Start(const Communicator& ranks, const Memory& memory) {
  Readback readback;
  if (!memory.gpu) {
    std::ranges::copy(memory.bytes, readback.on_host_.begin());
    return readback;
  }
  CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(ranks, *memory.gpu));
  CONVOY_ASSIGN_OR_RETURN(const auto slot, transport->readback_slots().Take(transport->gpu()));
  GpuStream stream = memory.gpu->stream;
  CONVOY_RETURN_IF_ERROR(transport->gpu().Copy(memory.bytes, slot->bytes.get(), stream));
  CONVOY_ASSIGN_OR_RETURN(GpuTransport::Mark mark, transport->MarkStreams({&stream, 1}));
  slot->written = mark.events.front();
  readback.in_flight_ = std::make_shared<InFlight>(InFlight{transport, slot, std::move(mark)});
  return readback;
}

absl::StatusOr<const std::byte*> Readback::AwaitBytes() const {
  if (!in_flight_) return on_host_.data();
  if (!in_flight_->has_arrived) {
    const std::shared_ptr<GpuTransport> transport = in_flight_->transport.lock();
    if (!transport) {
      return absl::FailedPreconditionError(
          "A value on the GPU is read after the job has ended or recovered. Read it earlier.");
    }
    const ActivityScope scope(Activity::kCollectiveWait, kWaitForOwnGpu);
    CONVOY_RETURN_IF_ERROR(transport->AwaitOwnMark(in_flight_->mark));
    in_flight_->has_arrived = true;
  }
  return in_flight_->slot->bytes.get();
}

}  // namespace convoy
