#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/cuda/kernel.h"
#include "core/cuda/runtime.h"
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

class CudaGpu final : public Gpu, public std::enable_shared_from_this<CudaGpu> {
 public:
  CudaGpu(const CudaRuntime& cuda, int device) : cuda_(cuda), device_(device) {}
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;
  ~CudaGpu() override {
    for (cudaEvent_t event : spare_events_) cuda_.Forget(cuda_.cudaEventDestroy(event));
    if (library_ != nullptr) cuda_.Forget(cuda_.cudaLibraryUnload(library_));
  }

  // Loads the kernel and launches it once on no data, because a kernel's first launch may wait for
  // the whole GPU.
  absl::Status LoadKernel() {
    CONVOY_RETURN_IF_ERROR(MakeCurrent());
    constexpr const char* kWhat = "load convoy's kernel, which may need a newer driver";
    CONVOY_RETURN_IF_ERROR(
        cuda_.Check(cuda_.cudaLibraryLoadData(&library_, static_cast<const void*>(kKernelImage),
                                              nullptr, nullptr, 0, nullptr, nullptr, 0),
                    kWhat));
    CONVOY_RETURN_IF_ERROR(
        cuda_.Check(cuda_.cudaLibraryGetKernel(&kernel_, library_, kKernelName), kWhat));
    const std::array<std::span<std::byte>, 1> nothing{};
    return Launch({}, nothing, nullptr);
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

  absl::Status Narrow(GpuPieces floats, float scale, DType dtype, std::byte* narrow,
                      GpuStream stream) override {
    return Launch({.task = KernelArguments::Task::kNarrow,
                   .is_bfloat = dtype == DType::kBF16,
                   .scale = scale,
                   .other = narrow},
                  floats, stream);
  }

  absl::Status Widen(std::byte* narrow, DType dtype, GpuPieces floats, GpuStream stream) override {
    return Launch({.task = KernelArguments::Task::kWiden,
                   .is_bfloat = dtype == DType::kBF16,
                   .other = narrow},
                  floats, stream);
  }

  absl::Status FlagNonFinite(GpuPieces pieces, DType dtype, std::byte* flag,
                             GpuStream stream) override {
    return Launch({.task = KernelArguments::Task::kFlagNonFinite,
                   .is_bfloat = dtype == DType::kBF16,
                   .element_bytes = static_cast<uint8_t>(DTypeBits(dtype) / 8),
                   .other = flag},
                  pieces, stream);
  }

  absl::Status AddUp(std::span<std::byte> floats, DType dtype, bool squares, std::span<double> sums,
                     GpuStream stream) override {
    KernelArguments arguments{
        .task = squares ? KernelArguments::Task::kAddUpSquares : KernelArguments::Task::kAddUp,
        .is_bfloat = dtype == DType::kBF16,
        .element_bytes = static_cast<uint8_t>(DTypeBits(dtype) / 8),
        .other = sums.data()};
    arguments.pieces.front() = {floats.data(), floats.size() / arguments.element_bytes};
    const unsigned threads = std::min(static_cast<unsigned>(sums.size()), kThreadsInBlock);
    return LaunchGrid(arguments, dim3(static_cast<unsigned>(sums.size()) / threads), threads,
                      stream);
  }

  absl::Status Update(const UpdateStep& step, GpuStream stream) override {
    KernelArguments arguments{.task = KernelArguments::Task::kUpdate, .update = step};
    return LaunchGrid(arguments, dim3(BlocksFor(step.elements)), kThreadsInBlock, stream);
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

  absl::Status Launch(KernelArguments arguments, GpuPieces pieces, GpuStream stream) {
    uint64_t elements_before = 0;
    while (!pieces.empty()) {
      const size_t rows = std::min(pieces.size(), arguments.pieces.size());
      uint64_t longest = 0;
      for (size_t row = 0; row < rows; ++row) {
        const uint64_t elements = pieces[row].size() / arguments.element_bytes;
        arguments.pieces.at(row) = {pieces[row].data(), elements, elements_before};
        elements_before += elements;
        longest = std::max(longest, elements);
      }
      const dim3 grid(BlocksFor(longest), static_cast<unsigned>(rows));
      CONVOY_RETURN_IF_ERROR(LaunchGrid(arguments, grid, kThreadsInBlock, stream));
      pieces = pieces.subspan(rows);
    }
    return absl::OkStatus();
  }

  absl::Status LaunchGrid(KernelArguments& arguments, dim3 grid, unsigned threads_in_block,
                          GpuStream stream) {
    void* address = &arguments;
    return Call("launch a kernel", cuda_.cudaLaunchKernel, kernel_, grid, dim3(threads_in_block),
                &address, 0, stream);
  }

  const CudaRuntime cuda_;
  const int device_;
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t kernel_ = nullptr;

  Mutex mutex_;
  std::vector<cudaEvent_t> spare_events_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::shared_ptr<Gpu>> OpenGpu(int device) {
  CONVOY_ASSIGN_OR_RETURN(const CudaRuntime cuda, CudaRuntime::Load());
  auto gpu = std::make_shared<CudaGpu>(cuda, device);
  CONVOY_RETURN_IF_ERROR(gpu->LoadKernel());
  return gpu;
}

}  // namespace convoy
