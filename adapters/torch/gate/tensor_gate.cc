#include "adapters/torch/gate/tensor_gate.h"

#include <ATen/core/stack.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "adapters/torch/blocks/absent_parameters.h"
#include "adapters/torch/gate/dispatch_keys.h"
#include "core/internal/mutex.h"

namespace convoy {

struct TensorGate::Barrier {
  Stops stops = Stops::kWrites;
  // Counts the closed gates of the thread that closed this one.
  std::shared_ptr<std::atomic<int>> count;
  std::atomic<bool> is_closed = true;

  // This is held while `wait` runs, which may come to the gate again. It guards the fields below.
  std::recursive_mutex passing;
  bool is_opening = false;
  std::function<void()> wait;
  std::vector<c10::Storage> storages;
};

namespace {

using Barriers = std::vector<std::shared_ptr<TensorGate::Barrier>>;

// Host and GPU memory share one address space, so a range needs no device.
struct AddressRange {
  bool Overlaps(const AddressRange& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }

  uintptr_t begin = 0;
  uintptr_t end = 0;
};

AddressRange RangeOfStorage(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return {};
  const auto begin = reinterpret_cast<uintptr_t>(tensor.storage().data());
  return {begin, begin == 0 ? 0 : begin + tensor.storage().nbytes()};
}

AddressRange RangeOfElements(const at::Tensor& tensor) {
  const AddressRange storage = RangeOfStorage(tensor);
  if (storage.begin == 0 || tensor.is_nested()) return storage;
  if (tensor.numel() == 0) return {};
  int64_t last = 0;
  for (int64_t d = 0; d < tensor.dim(); ++d) last += (tensor.size(d) - 1) * tensor.stride(d);
  const uintptr_t begin = storage.begin + (tensor.storage_offset() * tensor.element_size());
  return {begin, begin + ((last + 1) * tensor.element_size())};
}

// The closed gates of the process. They are not listed by thread, because autograd's threads
// inherit the dispatch key and nothing else. Ranks that are threads share no memory, so one rank
// never meets another's gates.
class ClosedGates {
 public:
  static ClosedGates& Get() {
    static auto* const kGates = new ClosedGates;  // Ops may still run while the process exits.
    return *kGates;
  }

  bool StopAny(bool writes) const { return (writes ? ranges_ : any_use_ranges_) > 0; }

  void Add(AddressRange range, std::shared_ptr<TensorGate::Barrier> barrier) {
    const MutexLock lock(mutex_);
    entries_.push_back({range, barrier->stops == TensorGate::Stops::kAnyUse, std::move(barrier)});
    ++ranges_;
    any_use_ranges_ += entries_.back().stops_reads ? 1 : 0;
  }

  void Remove(const TensorGate::Barrier& barrier) {
    const MutexLock lock(mutex_);
    const size_t removed = std::erase_if(
        entries_, [&](const Entry& entry) { return entry.barrier.get() == &barrier; });
    ranges_ -= removed;
    if (barrier.stops == TensorGate::Stops::kAnyUse) any_use_ranges_ -= removed;
  }

  // Returns the gates that stop a read of `range`, or a write. A gate may be listed several times.
  Barriers Before(AddressRange range, bool writes) const {
    Barriers found;
    const MutexLock lock(mutex_);
    for (const Entry& entry : entries_) {
      if ((writes || entry.stops_reads) && entry.range.Overlaps(range)) {
        found.push_back(entry.barrier);
      }
    }
    return found;
  }

 private:
  struct Entry {
    AddressRange range;
    bool stops_reads = false;
    std::shared_ptr<TensorGate::Barrier> barrier;
  };

  mutable Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::atomic<size_t> ranges_ = 0;
  std::atomic<size_t> any_use_ranges_ = 0;
};

// This is null on a thread that has never closed a gate.
thread_local std::shared_ptr<std::atomic<int>> gates_of_this_thread;
// What a callback threw as a TorchScript function began. The thread's next op throws it.
thread_local std::exception_ptr error_at_gate;

// Only a thread itself can change its keys, and the end of a backward pass restores its old ones.
// So the kernel calls this too.
void TurnKeyOffIfIdle() {
  if (gates_of_this_thread && *gates_of_this_thread == 0) {
    c10::impl::tls_set_dispatch_key_included(kGateKey, false);
  }
}

void OpenBarrier(TensorGate::Barrier& barrier, bool waits) {
  const std::scoped_lock lock(barrier.passing);
  if (std::exchange(barrier.is_opening, true)) return;
  const std::function<void()> wait = std::exchange(barrier.wait, nullptr);
  const absl::Cleanup open = [&] {
    ClosedGates::Get().Remove(barrier);
    barrier.storages.clear();
    --*barrier.count;
    barrier.is_closed = false;
    TurnKeyOffIfIdle();
  };
  if (waits) wait();
}

void PassGatesBefore(const at::Tensor& tensor, bool writes) {
  const AddressRange range = writes ? RangeOfStorage(tensor) : RangeOfElements(tensor);
  for (const auto& barrier : ClosedGates::Get().Before(range, writes)) {
    OpenBarrier(*barrier, /*waits=*/true);
  }
}

bool IsWritten(const c10::Argument& argument) {
  if (const c10::AliasInfo* alias = argument.alias_info()) {
    return alias->isWrite() ||
           std::ranges::any_of(alias->containedTypes(), &c10::AliasInfo::isWrite);
  }
  // The normalizations update their statistics, though their schemas do not say so.
  return argument.name().starts_with("running_");
}

void CallAfterGates(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  if (error_at_gate) std::rethrow_exception(std::exchange(error_at_gate, nullptr));
  TurnKeyOffIfIdle();
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  const bool is_foreign = !op.schema().name().starts_with("aten::");
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& value = torch::jit::peek(*stack, i, arguments.size());
    if (!value.isTensor() && !value.isList()) continue;
    const bool writes = is_foreign || IsWritten(arguments[i]);
    if (!ClosedGates::Get().StopAny(writes)) continue;
    for (const c10::IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
      if (item.isTensor()) PassGatesBefore(item.toTensor(), writes);
    }
  }
  RunMindingAbsentParameters(op, *stack, [&] { RedispatchAfter(kGateKey, op, keys, stack); });
}

std::unique_ptr<at::ObserverContext> PassGatesForScript(const at::RecordFunction& /*function*/) {
  if (!gates_of_this_thread || *gates_of_this_thread == 0) return nullptr;
  try {
    for (const auto& barrier : ClosedGates::Get().Before({0, UINTPTR_MAX}, /*writes=*/false)) {
      if (barrier->count == gates_of_this_thread) OpenBarrier(*barrier, /*waits=*/true);
    }
  } catch (...) {
    // libtorch would only log an observer's exception.
    error_at_gate = std::current_exception();
    c10::impl::tls_set_dispatch_key_included(kGateKey, true);
  }
  return nullptr;
}

[[maybe_unused]] const bool kHasGateKernels = [] {
  RegisterKernels(kGateKey, nullptr, torch::CppFunction::makeFromBoxedFunction<&CallAfterGates>());
  at::addGlobalCallback(at::RecordFunctionCallback(&PassGatesForScript)
                            .scopes({at::RecordScope::TORCHSCRIPT_FUNCTION}));
  return true;
}();

}  // namespace

TensorGate::TensorGate(std::span<const at::Tensor> tensors, Stops stops, std::function<void()> wait)
    : barrier_(std::make_shared<Barrier>()) {
  if (!gates_of_this_thread) gates_of_this_thread = std::make_shared<std::atomic<int>>(0);
  const std::scoped_lock lock(barrier_->passing);
  barrier_->stops = stops;
  barrier_->count = gates_of_this_thread;
  barrier_->wait = std::move(wait);
  ++*gates_of_this_thread;
  for (const at::Tensor& tensor : tensors) {
    const AddressRange range = RangeOfElements(tensor);
    if (range.begin == range.end) continue;
    barrier_->storages.push_back(tensor.storage());
    ClosedGates::Get().Add(range, barrier_);
  }
  c10::impl::tls_set_dispatch_key_included(kGateKey, true);
}

TensorGate& TensorGate::operator=(TensorGate&& other) noexcept {
  if (this == &other) return *this;
  Open();
  barrier_ = std::move(other.barrier_);
  return *this;
}

void TensorGate::Pass() const {
  // The copy keeps the barrier alive if `wait` destroys this object.
  if (const std::shared_ptr<Barrier> barrier = barrier_) OpenBarrier(*barrier, /*waits=*/true);
}

void TensorGate::Open() const noexcept {
  if (barrier_) OpenBarrier(*barrier_, /*waits=*/false);
}

bool TensorGate::is_closed() const { return barrier_ && barrier_->is_closed; }

void PassGates(const at::Tensor& tensor) {
  if (ClosedGates::Get().StopAny(/*writes=*/true)) PassGatesBefore(tensor, /*writes=*/true);
}

void PassGatesForReading(const at::Tensor& tensor) {
  if (ClosedGates::Get().StopAny(/*writes=*/false)) PassGatesBefore(tensor, /*writes=*/false);
}

}  // namespace convoy
