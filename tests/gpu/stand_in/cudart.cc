// The part of the CUDA runtime that convoy, its example and its tests use.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "core/cuda/kernel.h"
#include "tests/gpu/stand_in/machine.h"

namespace {

using convoy::KernelArguments;
using stand_in::Access;
using stand_in::CurrentDevice;
using stand_in::Machine;
using stand_in::ThisThread;
using stand_in::Violation;
using Memory = Machine::Memory;

cudaError_t& LastError() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t Result(cudaError_t result) {
  if (result != cudaSuccess) LastError() = result;
  return result;
}

// Does what every call does that needs a working GPU.
cudaError_t OnDevice(const auto& body) {
  if (ThisThread().driver < CUDART_VERSION / 1000 * 1000)
    return Result(cudaErrorInsufficientDriver);
  if (ThisThread().gpus == 0) return Result(cudaErrorNoDevice);
  if (Machine::Get().sticky_error() == cudaSuccess) {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
    } else if (const cudaError_t result = body(); result != cudaSuccess) {
      return Result(result);
    }
  }
  return Result(Machine::Get().sticky_error());
}

cudaError_t Allocate(void** memory, size_t size, Memory kind) {
  return OnDevice([&] {
    *memory = Machine::Get().Allocate(size, kind);
    return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
  });
}

std::vector<Access> AccessesOf(const convoy::UpdateStep& step) {
  size_t bytes = 0;
  VisitElement(step.element, [&](auto element) { bytes = step.elements * sizeof(element); });
  std::vector<Access> accesses = {{step.gradient, bytes, false}};
  for (void* written : {step.weights, step.mean, step.square, step.largest_square}) {
    if (written != nullptr) accesses.push_back({written, bytes, true});
  }
  if (step.squared_norm != nullptr) accesses.push_back({step.squared_norm, sizeof(double), false});
  return accesses;
}

std::vector<Access> AccessesOf(const KernelArguments& in, unsigned rows, uint64_t threads) {
  using enum KernelArguments::Task;
  if (in.task == kUpdate) return AccessesOf(in.update);
  std::vector<Access> accesses;
  for (const auto& piece : std::span(in.pieces).first(rows)) {
    if (piece.elements == 0) continue;
    accesses.push_back({piece.data, piece.elements * in.element_bytes, in.task == kWiden});
    if (in.task == kFlagNonFinite) {
      accesses.push_back({in.other, 1, true});
    } else if (in.task == kAddUp || in.task == kAddUpSquares) {
      accesses.push_back({in.other, threads * sizeof(double), true});
    } else {
      accesses.push_back({static_cast<uint16_t*>(in.other) + piece.elements_before,
                          piece.elements * 2, in.task == kNarrow});
    }
  }
  return accesses;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, *-owning-memory)
cudaError_t cudaGetLastError() { return std::exchange(LastError(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return LastError(); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorIllegalAddress ? "a kernel used an illegal address"
                                          : "a stand-in's error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = ThisThread().driver;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return OnDevice([&] { *count = ThisThread().gpus; });
}

cudaError_t cudaSetDevice(int device) {
  return OnDevice([&] {
    // Threads that convoy starts know nothing of a test's Settings, so any small number will do.
    if (device < 0 || device >= 16) return cudaErrorInvalidDevice;
    CurrentDevice() = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return OnDevice([&] { *device = CurrentDevice(); });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return OnDevice([&] {
    if (device >= ThisThread().gpus) return cudaErrorInvalidDevice;
    std::snprintf(id, length, "0000:%02X:00.0", ThisThread().first_gpu + device);
    return cudaSuccess;
  });
}

cudaError_t cudaMalloc(void** memory, size_t size) {
  return Allocate(memory, size, Memory::kDevice);
}

cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  return Allocate(memory, size, Memory::kPinned);
}

cudaError_t cudaFree(void* memory) {
  return OnDevice([&] {
    if (memory != nullptr) Machine::Get().Free(memory);
  });
}

cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  return OnDevice([&] { std::tie(*lowest, *highest) = std::pair(0, -5); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  if (flags != cudaStreamNonBlocking) Violation("a stream would wait for the default stream");
  return OnDevice([&] { *stream = Machine::Get().MakeStream(); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return OnDevice([&] { Machine::Get().DestroyStream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return OnDevice([&] { Machine::Get().Synchronize(Machine::Get().HistoryOf(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return OnDevice([&] { Machine::Get().WaitFor(stream, event->history); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return OnDevice([&] { *event = new CUevent_st{.device = CurrentDevice()}; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return OnDevice([&] {
    if (event->device != Machine::Get().DeviceOf(stream)) return cudaErrorInvalidResourceHandle;
    event->history = Machine::Get().HistoryOf(stream);
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return OnDevice(
      [&] { return Machine::Get().HasPassed(event->history) ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t size, cudaStream_t stream) {
  return OnDevice([&] {
    stand_in::Launch(stream, "a memset", {{memory, size, true}},
                     [=] { std::memset(memory, value, size); });
  });
}

// As documented, memory that is not pinned is staged on the way in, and waited for on the way out.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return OnDevice([&] {
    if (size == 0) return;
    if (Machine::Get().KindOf(from) == Memory::kPageable) {
      std::string staged(static_cast<const char*>(from), size);
      stand_in::Launch(stream, "a copy to the GPU", {{to, size, true}},
                       [=, bytes = std::move(staged)] { std::memcpy(to, bytes.data(), size); });
      return;
    }
    const bool blocks = Machine::Get().KindOf(to) == Memory::kPageable;
    stand_in::Launch(stream, "a copy", {{from, size, false}, {to, blocks ? 0 : size, true}},
                     [=] { std::memcpy(to, from, size); });
    if (blocks) Machine::Get().Synchronize(Machine::Get().HistoryOf(stream));
  });
}

// A library is the address of its image, and a kernel that of its name there.
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image,
                                cudaJitOption* /*options*/, void** /*values*/, unsigned /*count*/,
                                cudaLibraryOption* /*library_options*/, void** /*library_values*/,
                                unsigned /*library_count*/) {
  return OnDevice([&] {
    if (std::memcmp(image, "\x50\xed\x55\xba", 4) != 0) return cudaErrorInvalidKernelImage;
    *library = static_cast<cudaLibrary_t>(const_cast<void*>(image));
    return cudaSuccess;
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return OnDevice([&] {
    auto* const start = reinterpret_cast<char*>(library);
    uint64_t size = 0;
    std::memcpy(&size, start + 8, sizeof(size));
    const size_t at = std::string_view(start, size).find(std::string(name) + '\0');
    if (at == std::string_view::npos) return cudaErrorSymbolNotFound;
    *kernel = reinterpret_cast<cudaKernel_t>(start + at);
    return cudaSuccess;
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t /*library*/) { return cudaSuccess; }

// Runs convoy's kernel, thread by thread.
cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  return OnDevice([&] {
    if (std::string_view(static_cast<const char*>(kernel)) != convoy::kKernelName) {
      return cudaErrorInvalidDeviceFunction;
    }
    if (grid.x * grid.y * block.x == 0 || block.x > 1024) return cudaErrorInvalidConfiguration;
    const auto in = *static_cast<const KernelArguments*>(arguments[0]);
    const uint64_t threads = uint64_t{grid.x} * block.x;
    stand_in::Launch(stream, "convoy's kernel", AccessesOf(in, grid.y, threads), [=] {
      for (unsigned row = 0; row < grid.y; ++row) {
        for (uint64_t i = 0; i < threads; ++i) convoy::RunKernelThread(in, row, i, threads);
      }
    });
    return cudaSuccess;
  });
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, *-owning-memory)
