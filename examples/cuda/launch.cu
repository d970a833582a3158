// The kernel launch, which is the only part of this example that needs nvcc.
#include "examples/cuda/launch.h"

namespace spirals {
namespace {

constexpr unsigned kThreads = 128;

template <typename Body>
__global__ void ForEachIndex(Body body, size_t count) {
  const size_t index = (size_t{blockIdx.x} * kThreads) + threadIdx.x;
  if (index < count) body(index);
}

template <typename Body>
void LaunchBody(const Body& body, size_t count, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  ForEachIndex<<<blocks, kThreads, 0, stream>>>(body, count);
}

}  // namespace

cudaError_t Launch(const Kernel& kernel, size_t count, cudaStream_t stream) {
  std::visit([&](const auto& body) { LaunchBody(body, count, stream); }, kernel);
  return cudaGetLastError();
}

}  // namespace spirals
