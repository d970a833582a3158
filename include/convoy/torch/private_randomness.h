// Random numbers for one thread that leave libtorch's default generators as they are.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <vector>

namespace convoy {

// While it lives, libtorch's random ops on this thread that name no generator draw from a private
// one. On the CPU they give what they would give after torch::manual_seed(seed). Other threads, and
// ops that are given a generator, are not affected. Guards nest, and the innermost one counts.
//
// On a GPU, the dropout inside fused attention and inside cuDNN's recurrent layers takes no
// generator, and so draws from the device's default one.
//
// Make it on the stack. It needs no job, and any thread of any rank may have one.
class PrivateRandomness {
 public:
  explicit PrivateRandomness(uint64_t seed);
  PrivateRandomness(const PrivateRandomness&) = delete;
  PrivateRandomness& operator=(const PrivateRandomness&) = delete;
  ~PrivateRandomness();

  // The generator that ops on `device` draw from. It is made when it is first needed.
  at::Generator generator(c10::Device device = c10::kCPU);

 private:
  const uint64_t seed_;
  PrivateRandomness* const outer_;
  const c10::impl::IncludeDispatchKeyGuard dispatch_key_;
  std::vector<at::Generator> generators_;
};

}  // namespace convoy
