// Gives one thread its own seeded random generator, and leaves libtorch's default ones untouched.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>
#include <vector>

namespace convoy {

// A scope guard that makes libtorch's random ops on this thread draw from a private generator. On
// the CPU they give the same numbers as after `torch::manual_seed(seed)`. Other threads, and ops
// that are passed a generator, are not affected. Guards can be nested, and the innermost one
// applies.
//
// On a GPU, the dropout inside fused attention and inside cuDNN's recurrent layers takes no
// generator, and so still draws from the device's default one.
//
// Create it on the stack. It needs no job, and any thread of any rank may have one.
class PrivateRandomness {
 public:
  explicit PrivateRandomness(uint64_t seed);
  PrivateRandomness(const PrivateRandomness&) = delete;
  PrivateRandomness& operator=(const PrivateRandomness&) = delete;
  ~PrivateRandomness();

  // The private generator that ops on `device` draw from. It is created on first use.
  at::Generator generator(c10::Device device = c10::kCPU);

 private:
  const uint64_t seed_;
  PrivateRandomness* const outer_;
  const c10::impl::IncludeDispatchKeyGuard dispatch_key_;
  std::vector<at::Generator> generators_;
};

}  // namespace convoy
