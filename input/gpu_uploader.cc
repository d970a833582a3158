// Implements ToGpu. Allocating or freeing pinned or GPU memory may wait for the whole GPU, so the
// buffers are kept and used again.
#include <algorithm>
#include <bit>
#include <list>
#include <utility>

#include "convoy/input/to_gpu.h"
#include "core/internal/gpu.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"

namespace convoy {
namespace {

// Each array starts at a multiple of this, as memory from cudaMalloc does.
constexpr size_t kArrayAlignment = 256;

size_t RoomFor(const ConstTensorView& array) {
  return (array.bytes().size() + kArrayAlignment - 1) / kArrayAlignment * kArrayAlignment;
}

size_t RoomFor(std::span<const ConstTensorView> arrays) {
  size_t size = 0;
  for (const ConstTensorView& array : arrays) size += RoomFor(array);
  return size;
}

// Copies the arrays into `staging`, and returns views of the same offsets in `destination`.
std::vector<TensorView> PackArrays(std::span<const ConstTensorView> arrays, std::byte* staging,
                                   std::byte* destination, std::optional<OnGpu> place) {
  std::vector<TensorView> views;
  size_t offset = 0;
  for (const ConstTensorView& array : arrays) {
    std::ranges::copy(array.bytes(), staging + offset);
    views.emplace_back(destination + offset, array.spec(), place);
    offset += RoomFor(array);
  }
  return views;
}

class HostUploader final : public detail::GpuUploader {
 public:
  absl::StatusOr<detail::InTransit<GpuBatch>> Send(
      std::span<const ConstTensorView> arrays) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(RoomFor(arrays));
    return detail::InTransit<GpuBatch>{
        .batch = {PackArrays(arrays, memory->data(), memory->data(), std::nullopt), memory}};
  }
};

class StreamUploader final : public detail::GpuUploader,
                             public std::enable_shared_from_this<StreamUploader> {
 public:
  StreamUploader(std::shared_ptr<Gpu> gpu, std::shared_ptr<CUstream_st> copy_stream,
                 GpuStream user_stream)
      : gpu_(std::move(gpu)), copy_stream_(std::move(copy_stream)), user_stream_(user_stream) {}

  absl::StatusOr<detail::InTransit<GpuBatch>> Send(
      std::span<const ConstTensorView> arrays) override {
    const size_t size = RoomFor(arrays);
    CONVOY_ASSIGN_OR_RETURN(Buffer buffer, TakeBuffer(size));
    std::vector<TensorView> views = PackArrays(arrays, buffer.pinned.get(), buffer.on_gpu.get(),
                                               OnGpu{gpu_->device(), user_stream_});
    CONVOY_RETURN_IF_ERROR(
        gpu_->Copy({buffer.pinned.get(), size}, buffer.on_gpu.get(), copy_stream_.get()));
    CONVOY_ASSIGN_OR_RETURN(buffer.last_use, gpu_->Record(copy_stream_.get()));
    const auto loan = std::make_shared<Loan>(shared_from_this(), std::move(buffer));
    return detail::InTransit<GpuBatch>{.batch = {std::move(views), loan},
                                       .receive = [loan] { return loan->Receive(); }};
  }

 private:
  struct Buffer {
    size_t size = 0;
    std::shared_ptr<std::byte> pinned;
    std::shared_ptr<std::byte> on_gpu;
    std::shared_ptr<GpuEvent> last_use;
  };

  // A buffer while it holds a batch.
  class Loan {
   public:
    Loan(std::shared_ptr<StreamUploader> owner, Buffer buffer)
        : owner_(std::move(owner)), buffer_(std::move(buffer)) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      // A batch that no step has taken, as after a rollback, was last used by its copy.
      if (was_received_) {
        auto released = owner_->gpu_->Record(owner_->user_stream_);
        if (!released.ok()) return;  // The GPU has failed, which the next call reports.
        buffer_.last_use = *std::move(released);
      }
      const MutexLock lock(owner_->mutex_);
      owner_->returned_.push_back(std::move(buffer_));
    }

    absl::Status Receive() {
      CONVOY_RETURN_IF_ERROR(buffer_.last_use->Precede(owner_->user_stream_));
      was_received_ = true;
      return absl::OkStatus();
    }

   private:
    const std::shared_ptr<StreamUploader> owner_;
    Buffer buffer_;
    bool was_received_ = false;
  };

  // Returns a buffer with which the GPU is done, or else a new one.
  absl::StatusOr<Buffer> TakeBuffer(size_t size) {
    // Sizes are powers of two, so that batches of varying size need few buffers.
    size = std::bit_ceil(std::max(size, kArrayAlignment));
    {
      const MutexLock lock(mutex_);
      for (auto buffer = returned_.begin(); buffer != returned_.end(); ++buffer) {
        if (buffer->size < size) continue;
        CONVOY_ASSIGN_OR_RETURN(const bool is_free, buffer->last_use->HasPassed());
        if (!is_free) continue;
        Buffer taken = std::move(*buffer);
        returned_.erase(buffer);
        return taken;
      }
    }
    Buffer buffer{.size = size};
    CONVOY_ASSIGN_OR_RETURN(buffer.pinned, gpu_->AllocatePinned(size));
    CONVOY_ASSIGN_OR_RETURN(buffer.on_gpu, gpu_->Allocate(size));
    return buffer;
  }

  const std::shared_ptr<Gpu> gpu_;
  const std::shared_ptr<CUstream_st> copy_stream_;
  GpuStream user_stream_;

  Mutex mutex_;
  std::list<Buffer> returned_ ABSL_GUARDED_BY(mutex_);  // The oldest comes first.
};

}  // namespace

absl::StatusOr<std::shared_ptr<detail::GpuUploader>> detail::GpuUploader::Create(
    const Job& job, CUstream_st* stream) {
  if (!job.gpu()) return std::make_shared<HostUploader>();
  CONVOY_ASSIGN_OR_RETURN(std::shared_ptr<Gpu> gpu, OpenGpu(*job.gpu()));
  CONVOY_ASSIGN_OR_RETURN(std::shared_ptr<CUstream_st> copy_stream, gpu->MakeStream());
  return std::make_shared<StreamUploader>(std::move(gpu), std::move(copy_stream), stream);
}

}  // namespace convoy
