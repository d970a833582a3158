// Lets work on tensors go on in the background until the program first needs them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace convoy {

// While a gate is closed, the first op that is about to touch the memory of one of its tensors
// calls the gate's callback, which waits for the background work. The gate is open from then on.
//
// A gate knows memory and not tensors, so it also stops views and aliases, such as `data()`. A
// write to any part of a storage counts as a write to all of it, since the op may reallocate the
// storage. An op from outside ATen counts as writing all its arguments, since its schema need not
// say what it writes. A TorchScript function passes all of its thread's kAnyUse gates as it begins,
// since its fused kernels read memory without an op.
//
// A gate stops the ops of the thread that closed it, including those that libtorch runs elsewhere
// for that thread, as in a backward pass. It also stops ViewOf and MemoryOf, on every thread. It
// cannot stop code that takes `data_ptr()` outside an op, or that has kept a pointer.
//
// A thread without a closed gate pays nothing. Pass, Open and is_closed are thread-safe.
class TensorGate {
 public:
  enum class Stops : uint8_t { kWrites, kAnyUse };
  struct Barrier;

  // Makes an open gate.
  TensorGate() = default;
  // Closes a gate before `tensors`, and keeps their memory alive while it is closed.
  //
  // `wait` is called at most once, on the thread of the op and with the op's stream current. Other
  // threads that reach the gate meanwhile wait for it to return. It may use the tensors itself. If
  // it throws, the op throws that exception and does not run, and the gate is open.
  //
  // Do not close a gate inside a backward pass or an InferenceMode, whose end restores the thread's
  // earlier dispatch keys.
  TensorGate(std::span<const at::Tensor> tensors, Stops stops, std::function<void()> wait);
  TensorGate(TensorGate&& other) noexcept = default;
  TensorGate& operator=(TensorGate&& other) noexcept;
  ~TensorGate() { Open(); }

  // Does what an op does at the gate: calls `wait` if the gate is closed, and opens it.
  void Pass() const;
  // Opens the gate without calling `wait`. If another thread is in `wait`, this waits for it.
  void Open() const noexcept;
  bool is_closed() const;

 private:
  std::shared_ptr<Barrier> barrier_;
};

// Passes the gates that stop a write to `tensor`, which are those of both kinds. Call it before
// handing out a pointer to the tensor's memory.
void PassGates(const at::Tensor& tensor);
// Passes only those that stop a read. Call it before code that reads the memory without an op.
void PassGatesForReading(const at::Tensor& tensor);

}  // namespace convoy
