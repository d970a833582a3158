#include "collectives/internal/gpu_copies.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "collectives/internal/collective_services.h"
#include "collectives/internal/gpu_transport.h"
#include "core/internal/macros.h"

namespace convoy {
namespace {

constexpr size_t kLargestBlock = 64 << 20;
constexpr size_t kGpuAlignment = 256;

absl::Status Copy(const Communicator& ranks, const std::optional<OnGpu>& place,
                  std::span<const std::byte> from, std::byte* to) {
  if (!place) {
    std::ranges::copy(from, to);
    return absl::OkStatus();
  }
  CONVOY_ASSIGN_OR_RETURN(const auto transport, TransportFor(ranks, *place));
  // Wait for the stream first. A copy to or from unpinned memory blocks until earlier work is done,
  // and a failure could not interrupt that wait.
  CONVOY_RETURN_IF_ERROR(transport->Await({&place->stream, 1}));
  CONVOY_RETURN_IF_ERROR(transport->gpu().Copy(from, to, place->stream));
  return transport->Await({&place->stream, 1});
}

}  // namespace

absl::StatusOr<std::shared_ptr<GpuTransport>> TransportFor(const Communicator& ranks,
                                                           const OnGpu& place) {
  std::shared_ptr<GpuTransport> transport = ranks.services().gpu();
  if (!transport) {
    return absl::FailedPreconditionError(
        "it is on a GPU, and this job has none. Call Job::ChooseDevice first, on every rank.");
  }
  if (transport->gpu().device() == place.device) return transport;
  return absl::InvalidArgumentError(absl::StrCat("it is on GPU ", place.device,
                                                 ", and this rank's is GPU ",
                                                 transport->gpu().device(), ". Use Job::gpu()."));
}

absl::Status CopyToHost(const Communicator& ranks, const ConstTensorView& tensor, std::byte* out) {
  return Copy(ranks, tensor.gpu(), tensor.bytes(), out);
}

absl::Status CopyFromHost(const Communicator& ranks, const std::byte* bytes,
                          const TensorView& out) {
  return Copy(ranks, out.gpu(), {bytes, out.spec().bytes()}, out.data());
}

absl::Status BroadcastInBulk(Communicator& ranks, const Segments& bytes, int root) {
  const std::shared_ptr<GpuTransport> transport = ranks.services().gpu();
  if (!transport || ranks.size() == 1 || bytes.size() == 0) {
    std::vector<TensorView> tensors;
    for (const std::span<std::byte> piece : bytes.Pieces()) tensors.push_back(AsTensor(piece));
    return ranks.Broadcast(tensors, root).Wait();
  }
  // Use the scratch memory rather than allocate, since after a failure libtorch's cache may hold
  // all of the GPU's memory.
  const TensorView scratch = transport->Scratch(GpuTransport::kScratchBytes);
  GpuStream stream = scratch.gpu().value_or(OnGpu()).stream;
  for (size_t done = 0; done < bytes.size(); done += GpuTransport::kScratchBytes) {
    const size_t length = std::min(GpuTransport::kScratchBytes, bytes.size() - done);
    const auto copy_pieces = [&](bool to_gpu) {
      absl::Status status;
      bytes.ForEach(done, length, [&](std::span<std::byte> piece, size_t before) {
        const std::span staged = scratch.bytes().subspan(before, piece.size());
        status.Update(to_gpu ? transport->gpu().Copy(piece, staged.data(), stream)
                             : transport->gpu().Copy(staged, piece.data(), stream));
      });
      return status;
    };
    if (ranks.rank() == root) CONVOY_RETURN_IF_ERROR(copy_pieces(/*to_gpu=*/true));
    CONVOY_RETURN_IF_ERROR(ranks.Broadcast(transport->Scratch(length), root).Wait());
    CONVOY_RETURN_IF_ERROR(transport->Await({}));
    if (ranks.rank() != root) CONVOY_RETURN_IF_ERROR(copy_pieces(/*to_gpu=*/false));
  }
  return transport->Await({&stream, 1});
}

void PinnedBuffer::Rewind() {
  std::erase_if(blocks_, [](const Block& block) { return block.used == 0; });
  for (Block& block : blocks_) block.used = 0;
}

absl::StatusOr<std::byte*> PinnedBuffer::Take(Gpu& gpu, size_t size) {
  size = (size + kGpuAlignment - 1) / kGpuAlignment * kGpuAlignment;
  auto block =
      std::ranges::find_if(blocks_, [&](const Block& b) { return b.size - b.used >= size; });
  if (block == blocks_.end()) {
    // Each block is as large as all earlier ones together, within limits. So a small state pins
    // little memory, and a large one needs few allocations.
    size_t total = 0;
    for (const Block& other : blocks_) total += other.size;
    const size_t block_size = std::max(size, std::clamp(total, size_t{1} << 20, kLargestBlock));
    CONVOY_ASSIGN_OR_RETURN(auto memory, gpu.AllocatePinned(block_size));
    block = blocks_.insert(block, {.memory = std::move(memory), .size = block_size});
  }
  return block->memory.get() + std::exchange(block->used, block->used + size);
}

}  // namespace convoy
