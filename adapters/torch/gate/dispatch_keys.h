// The thread-local dispatch keys with which the adapter steps into libtorch's ops, and the way to
// register their kernels. libtorch has no kernels of its own under these keys, and dispatches on
// them before autocast and autograd, which decompose ops into other ops.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <functional>
#include <optional>

namespace convoy {

// libtorch reserves this key for an outside library. CustomRNGKeyId would not do: it counts as a
// backend, so it would make ops prefer their composite kernels.
inline constexpr c10::DispatchKey kRandomnessKey = c10::DispatchKey::DeferredInit;
inline constexpr c10::DispatchKey kEvaluationKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
inline constexpr c10::DispatchKey kGateKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

// Returns the kernel for one of ATen's ops, or nullopt to leave the op to the fallback.
using KernelChoice = std::function<std::optional<torch::CppFunction>(const c10::FunctionSchema&)>;

// Registers the kernels of `key`, for the life of the process. Call it before main, from the
// initializer of a constant: libtorch's dispatch tables must not change while another thread runs
// ops.
void RegisterKernels(c10::DispatchKey key, const KernelChoice& choose,
                     torch::CppFunction fallback = torch::CppFunction::makeFallthrough());

// Ends a kernel of `key` by running the op as if that kernel did not exist.
inline void RedispatchAfter(c10::DispatchKey key, const c10::OperatorHandle& op,
                            c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key), stack);
}

}  // namespace convoy
