#include "adapters/torch/state/torch_streams.h"

#include <ATen/Context.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <unordered_set>

#include "adapters/torch/cuda.h"

namespace convoy {
namespace {

// libtorch has one pool for each priority, and hands out a pool's 32 streams in turn. So drawing 32
// times finds them all, and leaves the turn where it was. The second round is for those that
// another thread has drawn meanwhile.
constexpr int kDrawsFromPool = 2 * 32;
constexpr int kStreamPriorities = 4;

// libtorch 1.13 has only two priorities, and no getNewStream.
c10::Stream DrawStream(const auto& backend, c10::Device device, int level) {
  if constexpr (requires { backend.getNewStream(device, 0); }) {
    return backend.getNewStream(device, -level);
  } else {
    return backend.getStreamFromGlobalPool(device, /*isHighPriority=*/level > 0);
  }
}

}  // namespace

std::vector<GpuStream> TorchStreams(int device) {
  const c10::Device gpu(c10::kCUDA, static_cast<c10::DeviceIndex>(device));
  if (!at::hasCUDA() || !PlaceOf(gpu)) return {};
  const c10::impl::VirtualGuardImpl backend(c10::kCUDA);
  std::vector<GpuStream> streams;
  std::unordered_set<c10::Stream> seen;
  const auto add = [&](c10::Stream stream) {
    if (!seen.insert(stream).second) return;
    const c10::StreamGuard make_current(stream);
    streams.push_back(PlaceOf(gpu)->stream);
  };
  add(backend.getStream(gpu));
  add(backend.getDefaultStream(gpu));
  for (int level = 0; level < kStreamPriorities; ++level) {
    for (int draw = 0; draw < kDrawsFromPool; ++draw) add(DrawStream(backend, gpu, level));
  }
  return streams;
}

}  // namespace convoy
