// Every random op of libtorch ends up calling an op that has a Generator argument; for example,
// rand calls uniform_. This file gives those ops a kernel that fills the argument in. The kernel is
// registered under a dispatch key that is enabled only on threads with a PrivateRandomness, so
// other threads are not affected.
#include "convoy/torch/private_randomness.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/stack.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "adapters/torch/gate/dispatch_keys.h"
#include "core/internal/random_scope.h"

namespace convoy {
namespace {

// The calling thread's innermost PrivateRandomness, or null. It is null on autograd's threads,
// although they inherit the dispatch key.
thread_local PrivateRandomness* innermost_randomness = nullptr;

std::optional<size_t> GeneratorArgumentOf(const c10::FunctionSchema& schema) {
  const auto& arguments = schema.arguments();
  const auto found = std::ranges::find(arguments, "generator", &c10::Argument::name);
  if (found == arguments.end()) return std::nullopt;
  return found - arguments.begin();
}

// Returns the op's device argument if it has one, or else the device of its last tensor that is not
// on the CPU, or else the CPU.
c10::Device DeviceOfCall(c10::ArrayRef<c10::IValue> arguments) {
  c10::Device device = c10::kCPU;
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) return argument.toDevice();
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    if (!argument.toTensor().is_cpu()) device = argument.toTensor().device();
  }
  return device;
}

void CallWithPrivateGenerator(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  c10::IValue& given = torch::jit::peek(*stack, GeneratorArgumentOf(op.schema()).value(), count);
  if (innermost_randomness != nullptr && (given.isNone() || !given.toGenerator().defined())) {
    const c10::Device device = DeviceOfCall(torch::jit::last(*stack, count));
    if (!device.is_meta()) given = innermost_randomness->generator(device);
  }
  RedispatchAfter(kRandomnessKey, op, keys, stack);
}

// Dropout on a GPU is a fused kernel that takes no generator. This computes the same result from
// ops that do take one.
void DropOutWithPrivateGenerator(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                 torch::jit::Stack* stack) {
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, 3);
  if (!arguments[2].isNone() && !arguments[2].toBool()) {
    RedispatchAfter(kRandomnessKey, op, keys, stack);
    return;
  }
  const at::Tensor input = arguments[0].toTensor();
  const double kept = 1 - arguments[1].toDouble();
  const at::Tensor mask = at::empty_like(input, input.options().dtype(at::kBool)).bernoulli_(kept);
  torch::jit::drop(*stack, 3);
  torch::jit::push(*stack, input.mul(mask).mul(kept == 0 ? 0 : 1 / kept), mask);
}

std::optional<torch::CppFunction> RandomnessKernelFor(const c10::FunctionSchema& schema) {
  if (GeneratorArgumentOf(schema)) {
    return torch::CppFunction::makeFromBoxedFunction<&CallWithPrivateGenerator>();
  }
  if (schema.name() != "aten::native_dropout" || !schema.overload_name().empty()) return {};
  return torch::CppFunction::makeFromBoxedFunction<&DropOutWithPrivateGenerator>();
}

at::Generator NewGenerator(c10::Device device, uint64_t seed) {
  if (device.is_cpu()) return at::detail::createCPUGenerator(seed);
  at::Generator standard = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(standard.mutex());
  at::Generator generator = standard.clone();
  generator.set_current_seed(seed);
  return generator;
}

}  // namespace

// CMakeLists.txt names this symbol to the linker, so that it is linked even into a program that
// uses only AddPipeline.
extern "C" const bool kConvoyHasPrivateRandomness = [] {
  RegisterKernels(kRandomnessKey, RandomnessKernelFor);
  SetRandomScope([](uint64_t seed) -> std::shared_ptr<void> {
    return std::make_shared<PrivateRandomness>(seed);
  });
  return true;
}();

PrivateRandomness::PrivateRandomness(uint64_t seed)
    : seed_(seed),
      outer_(std::exchange(innermost_randomness, this)),
      dispatch_key_(kRandomnessKey) {}

PrivateRandomness::~PrivateRandomness() { innermost_randomness = outer_; }

at::Generator PrivateRandomness::generator(c10::Device device) {
  if (device.is_cpu()) {
    device = c10::kCPU;
  } else if (!device.has_index()) {
    device = c10::impl::VirtualGuardImpl(device.type()).getDevice();
  }
  const auto found = std::ranges::find(generators_, device, &at::Generator::device);
  if (found != generators_.end()) return *found;
  return generators_.emplace_back(NewGenerator(device, seed_));
}

}  // namespace convoy
