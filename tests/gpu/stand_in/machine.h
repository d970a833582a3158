// The stand-in's GPUs: their memory, their streams, and the thread that runs them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "tests/gpu/stand_in/stand_in.h"

namespace stand_in {

// How many operations of each stream come before some point.
using History = std::map<const CUstream_st*, uint64_t>;

struct Operation {
  std::string name;
  std::vector<Access> accesses;
  std::function<void()> body;
  std::function<bool()> ready;
  const CUstream_st* stream = nullptr;
  History before;  // Its own stream's entry is its index there.
  std::chrono::steady_clock::time_point due;
};

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct CUstream_st {
  int device = 0;
  bool destroyed = false;
  stand_in::History history;
  uint64_t done = 0;
  size_t bytes_sent_to_host = 0;
  std::deque<std::shared_ptr<stand_in::Operation>> queue;
};

struct CUevent_st {
  int device = 0;
  stand_in::History history;
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

void Violation(const std::string& text);
int& CurrentDevice();

class Machine {
 public:
  enum class Memory : uint8_t { kPageable, kPinned, kDevice };

  static Machine& Get();

  // These are on the current device. A null stream is its default one.
  void* Allocate(size_t size, Memory kind);
  void Free(void* memory);
  cudaStream_t MakeStream();
  void DestroyStream(cudaStream_t stream);

  Memory KindOf(const void* memory);
  int DeviceOf(cudaStream_t stream);
  size_t BytesSentToHost(cudaStream_t stream);

  void Enqueue(cudaStream_t stream, Operation operation);
  History HistoryOf(cudaStream_t stream);
  void WaitFor(cudaStream_t stream, const History& history);

  // What a thread has seen to be complete comes before all that it queues later.
  bool HasPassed(const History& history);
  void Synchronize(const History& history);

  cudaError_t sticky_error();
  void set_sticky_error(cudaError_t error);
  void AddHold(int count);

 private:
  struct Allocation {
    size_t size = 0;
    int device = -1;  // -1 for pinned memory.
    bool freed = false;
  };

  struct PageRange {
    void Protect(int protection) const;

    uintptr_t first = UINTPTR_MAX;
    uintptr_t end = 0;
  };
  struct Device {
    std::byte* arena = nullptr;
    size_t used = 0;
    CUstream_st* default_stream = nullptr;
  };

  Machine();

  // These need mutex_.
  CUstream_st& Resolve(cudaStream_t stream);
  std::optional<std::pair<const std::byte*, Allocation>> Find(const void* memory) const;
  bool CheckAddresses(const Operation& operation) const;
  void CheckOrder(const Operation& operation);
  bool IsComplete(const History& history) const;
  // Returns the part of each allocation on a device that the operation has declared it uses.
  std::map<const std::byte*, PageRange> DevicePagesOf(const Operation& operation) const;
  bool RunHead(CUstream_st& stream);

  [[noreturn]] void Run();

  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable completed_;
  std::map<int, Device> devices_;
  std::map<const std::byte*, Allocation> allocations_;
  std::deque<CUstream_st> streams_;
  std::deque<std::shared_ptr<Operation>> recent_;
  cudaError_t sticky_error_ = cudaSuccess;
  int holds_ = 0;
  uint32_t random_ = 1;
};

}  // namespace stand_in
