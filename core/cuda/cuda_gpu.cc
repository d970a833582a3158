#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/cuda/kernel.h"
#include "core/cuda/runtime.h"
#include "core/internal/finite.h"
#include "core/internal/gpu.h"
#include "core/internal/macros.h"
#include "core/internal/mutex.h"
#include "kernel_image.h"

namespace convoy {
namespace {

constexpr unsigned kThreadsInBlock = 256;
constexpr uint64_t kElementsForThread = 8;
// This many blocks saturate the memory bandwidth. More would only add idle blocks to the grid rows
// of small tensors.
constexpr uint64_t kMostBlocksInRow = 512;

unsigned BlocksFor(uint64_t elements) {
  return static_cast<unsigned>(
      std::min((elements / (kThreadsInBlock * kElementsForThread)) + 1, kMostBlocksInRow));
}

MeasuredPiece PieceOf(std::span<const std::byte> floats, DType dtype) {
  return {.data = floats.data(),
          .elements = floats.size() * 8 / DTypeBits(dtype),
          .type = FloatTypeOf(dtype)};
}

class CudaGpu final : public Gpu, public std::enable_shared_from_this<CudaGpu> {
 public:
  CudaGpu(const CudaRuntime& cuda, int device) : cuda_(cuda), device_(device) {}
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;
  ~CudaGpu() override {
    for (cudaEvent_t event : spare_events_) cuda_.Forget(cuda_.cudaEventDestroy(event));
    if (library_ != nullptr) cuda_.Forget(cuda_.cudaLibraryUnload(library_));
  }

  // Loads the kernels and launches each once on no data, because a kernel's first launch may wait
  // for the whole GPU.
  absl::Status LoadKernels() {
    CONVOY_RETURN_IF_ERROR(MakeCurrent());
    constexpr const char* kWhat = "load convoy's kernels, which may need a newer driver";
    absl::Status status =
        cuda_.Check(cuda_.cudaLibraryLoadData(&library_, static_cast<const void*>(kKernelImage),
                                              nullptr, nullptr, 0, nullptr, nullptr, 0),
                    kWhat);
    ForEachKernel([&]<typename Kernel>(const Kernel& idle) {
      if (!status.ok()) return;
      status = cuda_.Check(
          cuda_.cudaLibraryGetKernel(&kernels_[Kernel::kName], library_, Kernel::kName), kWhat);
      if (status.ok()) status = Launch(idle, dim3(1), 1, nullptr);
    });
    return status;
  }

  int device() const override { return device_; }

  absl::Status MakeCurrent() override {
    return cuda_.Check(cuda_.cudaSetDevice(device_), "select the GPU");
  }

  absl::StatusOr<std::shared_ptr<CUstream_st>> MakeStream() override {
    int lowest = 0;
    int highest = 0;
    cudaStream_t stream = nullptr;
    constexpr const char* kWhat = "make a stream";
    CONVOY_RETURN_IF_ERROR(Call(kWhat, cuda_.cudaDeviceGetStreamPriorityRange, &lowest, &highest));
    CONVOY_RETURN_IF_ERROR(
        Call(kWhat, cuda_.cudaStreamCreateWithPriority, &stream, cudaStreamNonBlocking, highest));
    return Own(stream, cuda_.cudaStreamDestroy);
  }

  absl::StatusOr<std::shared_ptr<GpuEvent>> Record(GpuStream stream) override {
    cudaEvent_t handle = TakeSpareEvent();
    if (handle == nullptr) {
      CONVOY_RETURN_IF_ERROR(
          Call("make an event", cuda_.cudaEventCreateWithFlags, &handle, cudaEventDisableTiming));
    }
    auto event = std::make_shared<Event>(shared_from_this(), handle);
    CONVOY_RETURN_IF_ERROR(Call("record an event", cuda_.cudaEventRecord, handle, stream));
    return event;
  }

  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(size_t size) override {
    void* memory = nullptr;
    CONVOY_RETURN_IF_ERROR(
        Call(absl::StrCat("allocate ", size, " bytes"), cuda_.cudaMalloc, &memory, size));
    return Own(static_cast<std::byte*>(memory), cuda_.cudaFree);
  }

  absl::StatusOr<std::shared_ptr<std::byte>> AllocatePinned(size_t size) override {
    void* memory = nullptr;
    CONVOY_RETURN_IF_ERROR(Call(absl::StrCat("pin ", size, " bytes of the host's memory"),
                                cuda_.cudaHostAlloc, &memory, size, cudaHostAllocMapped));
    return Own(static_cast<std::byte*>(memory), cuda_.cudaFreeHost);
  }

  absl::Status Copy(std::span<const std::byte> from, std::byte* to, GpuStream stream) override {
    if (from.empty()) return absl::OkStatus();
    return Call("copy memory", cuda_.cudaMemcpyAsync, to, from.data(), from.size(),
                cudaMemcpyDefault, stream);
  }

  absl::Status Zero(std::span<std::byte> bytes, GpuStream stream) override {
    return Call("clear memory", cuda_.cudaMemsetAsync, bytes.data(), 0, bytes.size(), stream);
  }

  absl::Status Move(const FlatMove& move, std::span<const FlatPiece> pieces,
                    GpuStream stream) override {
    const auto elements = [&](const FlatPiece& piece) { return move.ranks * piece.count; };
    return LaunchRows(MoveKernel{.move = move}, pieces, elements, stream);
  }

  absl::Status FlagNonFinite(GpuPieces pieces, DType dtype, std::byte* flag,
                             GpuStream stream) override {
    std::vector<MeasuredPiece> measured;
    for (const std::span<std::byte> bytes : pieces) measured.push_back(PieceOf(bytes, dtype));
    return LaunchRows(FlagKernel{.flag = reinterpret_cast<uint8_t*>(flag)}, measured,
                      std::mem_fn(&MeasuredPiece::elements), stream);
  }

  absl::Status AddUp(std::span<std::byte> floats, DType dtype, std::span<double> sums,
                     GpuStream stream) override {
    const MeasuredPiece piece = PieceOf(floats, dtype);
    return LaunchSums({.sums = sums.data()}, {&piece, 1}, sums.size(), stream);
  }

  absl::Status AddUpSquares(std::span<const MeasuredPiece> pieces, std::span<double> sums,
                            double* flags, GpuStream stream) override {
    return LaunchSums({.sums = sums.data(), .flags = flags}, pieces, sums.size(), stream);
  }

  absl::Status AddUpSquares(std::span<const MeasuredPiece> pieces, ExactSum* sum, double* flags,
                            GpuStream stream) override {
    constexpr uint64_t kMostBlocks = 256;  // Each thread ends with atomic additions to one sum.
    ExactSumKernel kernel{.sum = sum, .flags = flags};
    return InBatches(kernel, pieces, [&](std::span<const MeasuredPiece> batch) {
      const uint64_t longest = std::ranges::max(batch, {}, &MeasuredPiece::elements).elements;
      const uint64_t blocks =
          std::min(kMostBlocks, (longest / kSliceGranule / kThreadsInBlock) + 1);
      return Launch(kernel, dim3(static_cast<unsigned>(blocks)), kThreadsInBlock, stream);
    });
  }

  absl::Status Blend(FloatType type, std::span<const BlendPiece> pieces,
                     GpuStream stream) override {
    return LaunchRows(BlendKernel{.type = type}, pieces, std::mem_fn(&BlendPiece::elements),
                      stream);
  }

  absl::Status Conclude(const Conclusion& conclusion, GpuStream stream) override {
    return Launch(ConcludeKernel{conclusion}, dim3(1), 1, stream);
  }

  absl::Status Update(const UpdateStep& step, GpuStream stream) override {
    return LaunchRows(UpdateKernel{{.settings = step.settings}},
                      std::span(step.pieces).first(step.count),
                      std::mem_fn(&UpdateStep::Piece::elements), stream);
  }

  absl::Status UndoIfSkipped(std::span<const UndonePiece> pieces, const GradientVerdict* verdict,
                             GpuStream stream) override {
    return LaunchRows(UndoKernel{.verdict = verdict}, pieces, std::mem_fn(&UndonePiece::bytes),
                      stream);
  }

 private:
  // A destroyed Event returns its CUDA handle to the pool at once. That is safe, since a stream
  // that waits for the event keeps waiting for the old point when the handle is recorded again.
  class Event final : public GpuEvent {
   public:
    Event(std::shared_ptr<CudaGpu> gpu, cudaEvent_t handle)
        : gpu_(std::move(gpu)), handle_(handle) {}
    Event(const Event&) = delete;
    Event& operator=(const Event&) = delete;
    ~Event() override {
      const MutexLock lock(gpu_->mutex_);
      gpu_->spare_events_.push_back(handle_);
    }

    absl::Status Precede(GpuStream stream) override {
      return gpu_->Call("order two streams", gpu_->cuda_.cudaStreamWaitEvent, stream, handle_, 0U);
    }

    absl::StatusOr<bool> HasPassed() override {
      CONVOY_RETURN_IF_ERROR(gpu_->MakeCurrent());
      const cudaError_t result = gpu_->cuda_.cudaEventQuery(handle_);
      if (result == cudaErrorNotReady) {
        gpu_->cuda_.Forget(result);
        return false;
      }
      CONVOY_RETURN_IF_ERROR(gpu_->cuda_.Check(result, "finish the GPU's work"));
      return true;
    }

    absl::Status RecordAgain(GpuStream stream) override {
      return gpu_->Call("record an event", gpu_->cuda_.cudaEventRecord, handle_, stream);
    }

   private:
    const std::shared_ptr<CudaGpu> gpu_;
    cudaEvent_t handle_;
  };

  template <typename... Parameters>
  absl::Status Call(absl::string_view what, cudaError_t (*function)(Parameters...),
                    std::type_identity_t<Parameters>... arguments) {
    CONVOY_RETURN_IF_ERROR(MakeCurrent());
    return cuda_.Check(function(arguments...), what);
  }

  template <typename T, typename Release>
  std::shared_ptr<T> Own(T* resource, Release release) {
    return {resource, [gpu = shared_from_this(), release](T* owned) {
              gpu->Call("release a resource", release, owned).IgnoreError();
            }};
  }

  cudaEvent_t TakeSpareEvent() {
    const MutexLock lock(mutex_);
    if (spare_events_.empty()) return nullptr;
    cudaEvent_t event = spare_events_.back();
    spare_events_.pop_back();
    return event;
  }

  // Gives `kernel` as many of `pieces` as it takes, calls `launch` with those, and repeats.
  static absl::Status InBatches(auto& kernel, const auto& pieces, const auto& launch) {
    for (std::span rest(pieces); !rest.empty(); rest = rest.subspan(kernel.count)) {
      kernel.count = static_cast<uint32_t>(std::min(rest.size(), kernel.pieces.size()));
      std::ranges::copy(rest.first(kernel.count), kernel.pieces.begin());
      CONVOY_RETURN_IF_ERROR(launch(rest.first(kernel.count)));
    }
    return absl::OkStatus();
  }

  // Launches a grid with one row for each piece, which is wide enough for the longest.
  absl::Status LaunchRows(auto kernel, const auto& pieces, const auto& elements_of,
                          GpuStream stream) {
    return InBatches(kernel, pieces, [&](auto batch) {
      uint64_t longest = 0;
      for (const auto& piece : batch) longest = std::max<uint64_t>(longest, elements_of(piece));
      return Launch(kernel, dim3(BlocksFor(longest), kernel.count), kThreadsInBlock, stream);
    });
  }

  // Launches one thread for each sum, except for blocks of threads that would find nothing to add.
  absl::Status LaunchSums(SumKernel kernel, std::span<const MeasuredPiece> pieces, size_t sums,
                          GpuStream stream) {
    const auto threads = static_cast<unsigned>(std::min<size_t>(sums, kThreadsInBlock));
    return InBatches(kernel, pieces, [&](std::span<const MeasuredPiece> batch) {
      const uint64_t longest = std::ranges::max(batch, {}, &MeasuredPiece::elements).elements;
      const uint64_t blocks = std::min<uint64_t>(sums / threads, (longest / threads) + 1);
      return Launch(kernel, dim3(static_cast<unsigned>(blocks)), threads, stream);
    });
  }

  template <typename Kernel>
  absl::Status Launch(const Kernel& kernel, dim3 grid, unsigned threads_in_block,
                      GpuStream stream) {
    void* address = const_cast<Kernel*>(&kernel);
    return Call("launch a kernel", cuda_.cudaLaunchKernel, kernels_.at(Kernel::kName), grid,
                dim3(threads_in_block), &address, 0, stream);
  }

  const CudaRuntime cuda_;
  const int device_;
  cudaLibrary_t library_ = nullptr;
  std::map<std::string_view, cudaKernel_t> kernels_;  // It is constant after LoadKernels.

  Mutex mutex_;
  std::vector<cudaEvent_t> spare_events_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::shared_ptr<Gpu>> OpenGpu(int device) {
  CONVOY_ASSIGN_OR_RETURN(const CudaRuntime cuda, CudaRuntime::Load());
  auto gpu = std::make_shared<CudaGpu>(cuda, device);
  CONVOY_RETURN_IF_ERROR(gpu->LoadKernels());
  return gpu;
}

}  // namespace convoy
