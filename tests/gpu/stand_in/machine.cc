#include "tests/gpu/stand_in/machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <random>
#include <thread>
#include <utility>

namespace stand_in {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

constexpr size_t kArenaBytes = size_t{16} << 30;  // Addresses are never used twice.
constexpr size_t kPage = 4096;
constexpr size_t kRemembered = 128;       // Operations that have run, for the check of order.
constexpr int kGarbage = 0xff;            // A NaN in every float.
constexpr size_t kMostGarbage = 1 << 20;  // Filling all of a large buffer would take too long.

int FromEnvironment(const char* name, int otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): set before any thread.
  return value != nullptr ? std::stoi(value) : otherwise;
}

History& SeenByThisThread() {
  thread_local History seen;
  return seen;
}

void Merge(History& into, const History& other) {
  for (const auto& [stream, count] : other) into[stream] = std::max(into[stream], count);
}

bool Conflict(const Access& a, const Access& b) {
  const auto start_a = reinterpret_cast<uintptr_t>(a.data);
  const auto start_b = reinterpret_cast<uintptr_t>(b.data);
  return (a.writes || b.writes) && start_a < start_b + b.size && start_b < start_a + a.size;
}

struct Violations {
  std::mutex mutex;
  std::optional<std::string> caught;
};

Violations& TheViolations() {
  static Violations violations;
  return violations;
}

}  // namespace

Settings& ThisThread() {
  thread_local Settings settings{.gpus = FromEnvironment("STAND_IN_GPUS", 4),
                                 .first_gpu = FromEnvironment("STAND_IN_FIRST_GPU", 0),
                                 .driver = FromEnvironment("STAND_IN_DRIVER", CUDART_VERSION),
                                 .nccl_version = FromEnvironment("STAND_IN_NCCL_VERSION", 22809)};
  return settings;
}

int& CurrentDevice() {
  thread_local int device = 0;
  return device;
}

void Violation(const std::string& text) {
  Violations& violations = TheViolations();
  const std::scoped_lock lock(violations.mutex);
  if (violations.caught) {
    *violations.caught += text + "\n";
    return;
  }
  std::cerr << "The GPU stand-in found a violation: " << text << '\n';
  std::abort();
}

ViolationCatcher::ViolationCatcher() {
  const std::scoped_lock lock(TheViolations().mutex);
  TheViolations().caught = "";
}

ViolationCatcher::~ViolationCatcher() {
  const std::scoped_lock lock(TheViolations().mutex);
  TheViolations().caught.reset();
}

std::string ViolationCatcher::Caught() {
  const std::scoped_lock lock(TheViolations().mutex);
  return TheViolations().caught.value_or("");
}

Hold::Hold() { Machine::Get().AddHold(1); }
Hold::~Hold() { Machine::Get().AddHold(-1); }

void SetStickyError(cudaError_t error) { Machine::Get().set_sticky_error(error); }

size_t BytesSentToHost(cudaStream_t stream) { return Machine::Get().BytesSentToHost(stream); }

void Launch(cudaStream_t stream, std::string name, std::vector<Access> accesses,
            std::function<void()> body, std::function<bool()> ready) {
  if (const int device = Machine::Get().DeviceOf(stream); device != CurrentDevice()) {
    Violation("wrong device: " + name + " is launched on a stream of GPU " +
              std::to_string(device) + " while GPU " + std::to_string(CurrentDevice()) +
              " is current");
  }
  Machine::Get().Enqueue(stream, {.name = std::move(name),
                                  .accesses = std::move(accesses),
                                  .body = std::move(body),
                                  .ready = std::move(ready)});
}

Machine& Machine::Get() {
  // NOLINTNEXTLINE(*-non-const-global-variables): never destroyed, since its thread never ends.
  static Machine& machine = *new Machine;
  return machine;
}

Machine::Machine() : random_(FromEnvironment("STAND_IN_SEED", 1)) {
  std::thread(&Machine::Run, this).detach();
}

void* Machine::Allocate(size_t size, Memory kind) {
  const std::scoped_lock lock(mutex_);
  const int number = kind == Memory::kDevice ? CurrentDevice() : -1;
  Device& device = devices_[number];
  if (device.arena == nullptr) {
    device.arena = static_cast<std::byte*>(
        mmap(nullptr, kArenaBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  }
  const size_t pages = ((size / kPage) + 1) * kPage;
  if (pages > kArenaBytes - device.used) return nullptr;
  std::byte* memory = device.arena + std::exchange(device.used, device.used + pages);
  mprotect(memory, pages, PROT_READ | PROT_WRITE);
  std::memset(memory, kGarbage, std::min(size, kMostGarbage));
  if (kind == Memory::kDevice) mprotect(memory, pages, PROT_NONE);
  allocations_[memory] = {.size = size, .device = number};
  return memory;
}

// Like the real one it waits for the whole device, and so hangs behind a kernel that waits.
void Machine::Free(void* memory) {
  History all;
  {
    const std::scoped_lock lock(mutex_);
    for (const CUstream_st& stream : streams_) {
      if (stream.device == CurrentDevice()) Merge(all, stream.history);
    }
  }
  Synchronize(all);
  const std::scoped_lock lock(mutex_);
  const auto found = allocations_.find(static_cast<std::byte*>(memory));
  if (found == allocations_.end() || std::exchange(found->second.freed, true)) {
    Violation("memory is freed that is not allocated");
    return;
  }
  madvise(memory, found->second.size, MADV_DONTNEED);
  mprotect(memory, found->second.size, PROT_NONE);
}

cudaStream_t Machine::MakeStream() {
  const std::scoped_lock lock(mutex_);
  return &streams_.emplace_back(CUstream_st{.device = CurrentDevice()});
}

void Machine::DestroyStream(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  Resolve(stream).destroyed = true;
}

CUstream_st& Machine::Resolve(cudaStream_t stream) {
  if (stream != nullptr) {
    if (stream->destroyed) Violation("a stream is used after it was destroyed");
    return *stream;
  }
  CUstream_st*& own = devices_[CurrentDevice()].default_stream;
  if (own == nullptr) own = &streams_.emplace_back(CUstream_st{.device = CurrentDevice()});
  return *own;
}

std::optional<std::pair<const std::byte*, Machine::Allocation>> Machine::Find(
    const void* memory) const {
  const auto* address = static_cast<const std::byte*>(memory);
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return std::nullopt;
  --after;
  if (address > after->first + after->second.size) return std::nullopt;
  return *after;
}

Machine::Memory Machine::KindOf(const void* memory) {
  const std::scoped_lock lock(mutex_);
  const auto found = Find(memory);
  if (!found) return Memory::kPageable;
  return found->second.device < 0 ? Memory::kPinned : Memory::kDevice;
}

int Machine::DeviceOf(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  return Resolve(stream).device;
}

size_t Machine::BytesSentToHost(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  return Resolve(stream).bytes_sent_to_host;
}

bool Machine::CheckAddresses(const Operation& operation) const {
  return std::ranges::all_of(operation.accesses, [&](const Access& access) {
    const auto found = Find(access.data);
    std::string problem;
    if (!found) {
      problem = "host memory: " + operation.name + " is given memory that no GPU can reach";
    } else if (const auto& [start, allocation] = *found; allocation.freed) {
      problem = "freed memory: " + operation.name + " uses it";
    } else if (static_cast<const std::byte*>(access.data) + access.size > start + allocation.size) {
      problem = "out of bounds: " + operation.name + " runs past the end of an allocation";
    } else if (allocation.device >= 0 && allocation.device != operation.stream->device) {
      problem = "wrong device: " + operation.name + " on GPU " +
                std::to_string(operation.stream->device) + " uses memory of GPU " +
                std::to_string(allocation.device);
    }
    if (!problem.empty()) Violation(problem);
    return problem.empty();
  });
}

void Machine::CheckOrder(const Operation& operation) {
  const auto index_of = [](const Operation& other) { return other.before.at(other.stream); };
  while (recent_.size() > kRemembered &&
         recent_.front()->stream->done > index_of(*recent_.front())) {
    recent_.pop_front();
  }
  for (const auto& earlier : recent_) {
    const auto known = operation.before.find(earlier->stream);
    if (known != operation.before.end() && known->second > index_of(*earlier)) continue;
    const bool conflicts = std::ranges::any_of(operation.accesses, [&](const Access& own) {
      return std::ranges::any_of(earlier->accesses,
                                 [&](auto other) { return Conflict(own, other); });
    });
    if (conflicts) {
      Violation("race: nothing orders " + operation.name + " after " + earlier->name +
                ", which uses the same memory on another stream");
    }
  }
}

void Machine::Enqueue(cudaStream_t handle, Operation operation) {
  const std::scoped_lock lock(mutex_);
  CUstream_st& stream = Resolve(handle);
  Merge(stream.history, SeenByThisThread());
  stream.history.try_emplace(&stream, 0);
  operation.stream = &stream;
  operation.before = stream.history;
  std::erase_if(operation.accesses, [](const Access& access) { return access.size == 0; });
  if (!CheckAddresses(operation)) return;
  CheckOrder(operation);
  for (const Access& access : operation.accesses) {
    if (access.writes && Find(access.data)->second.device < 0) {
      stream.bytes_sent_to_host += access.size;
    }
  }

  random_ = static_cast<uint32_t>(std::minstd_rand(random_)());
  operation.due = steady_clock::now() + microseconds(random_ % 500);
  ++stream.history[&stream];
  stream.queue.push_back(std::make_shared<Operation>(std::move(operation)));
  recent_.push_back(stream.queue.back());
  queued_.notify_one();
}

History Machine::HistoryOf(cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  History history = Resolve(stream).history;
  Merge(history, SeenByThisThread());
  return history;
}

void Machine::WaitFor(cudaStream_t stream, const History& history) {
  const std::scoped_lock lock(mutex_);
  Merge(Resolve(stream).history, history);
}

bool Machine::IsComplete(const History& history) const {
  return sticky_error_ != cudaSuccess ||
         std::ranges::all_of(history, [](const auto& at) { return at.first->done >= at.second; });
}

bool Machine::HasPassed(const History& history) {
  const std::scoped_lock lock(mutex_);
  if (!IsComplete(history)) return false;
  Merge(SeenByThisThread(), history);
  return true;
}

void Machine::Synchronize(const History& history) {
  std::unique_lock lock(mutex_);
  completed_.wait(lock, [&] { return IsComplete(history); });
  Merge(SeenByThisThread(), history);
}

cudaError_t Machine::sticky_error() {
  const std::scoped_lock lock(mutex_);
  return sticky_error_;
}

void Machine::set_sticky_error(cudaError_t error) {
  const std::scoped_lock lock(mutex_);
  sticky_error_ = error;
  completed_.notify_all();
}

void Machine::AddHold(int count) {
  const std::scoped_lock lock(mutex_);
  holds_ += count;
}

void Machine::PageRange::Protect(int protection) const {
  const uintptr_t start = first / kPage * kPage;
  mprotect(reinterpret_cast<void*>(start), end - start, protection);  // NOLINT(*-no-int-to-ptr)
}

std::map<const std::byte*, Machine::PageRange> Machine::DevicePagesOf(
    const Operation& operation) const {
  std::map<const std::byte*, PageRange> used;
  if (const auto device = devices_.find(operation.stream->device);
      operation.accesses.empty() && device != devices_.end()) {
    const auto first = reinterpret_cast<uintptr_t>(device->second.arena);
    used[device->second.arena] = {first, first + device->second.used};
  }
  for (const Access& access : operation.accesses) {
    const auto [start, allocation] = Find(access.data).value();
    if (allocation.device < 0) continue;
    const auto first = reinterpret_cast<uintptr_t>(access.data);
    PageRange& pages = used[start];
    pages = {std::min(pages.first, first), std::max(pages.end, first + access.size)};
  }
  return used;
}

bool Machine::RunHead(CUstream_st& stream) {
  Operation& operation = *stream.queue.front();
  if (sticky_error_ == cudaSuccess) {
    if (holds_ > 0 || steady_clock::now() < operation.due || !IsComplete(operation.before) ||
        (operation.ready && !operation.ready())) {
      return false;
    }
    const std::map<const std::byte*, PageRange> used = DevicePagesOf(operation);
    for (const auto& [allocation, pages] : used) pages.Protect(PROT_READ | PROT_WRITE);
    operation.body();
    for (const auto& [allocation, pages] : used) pages.Protect(PROT_NONE);
  }
  operation.body = nullptr;
  operation.ready = nullptr;
  stream.queue.pop_front();
  ++stream.done;
  completed_.notify_all();
  return true;
}

void Machine::Run() {
  std::minstd_rand order(FromEnvironment("STAND_IN_SEED", 1));
  while (true) {
    std::unique_lock lock(mutex_);
    std::vector<CUstream_st*> busy;
    for (CUstream_st& stream : streams_) {
      if (!stream.queue.empty()) busy.push_back(&stream);
    }
    std::ranges::shuffle(busy, order);
    if (busy.empty()) {
      queued_.wait(lock);
    } else if (std::ranges::none_of(busy, [this](CUstream_st* s) { return RunHead(*s); })) {
      lock.unlock();
      std::this_thread::sleep_for(microseconds(200));
    }
  }
}

}  // namespace stand_in
