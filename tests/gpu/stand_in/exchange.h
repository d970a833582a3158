// How the stand-in's ranks, threads or processes, carry out a group of NCCL calls: through files.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tests/gpu/stand_in/stand_in.h"

namespace stand_in {

struct Call {
  enum class Kind : uint8_t {
    kAllReduce,
    kReduce,
    kReduceScatter,
    kAllGather,
    kBroadcast,
    kAllToAll
  };

  Kind kind = Kind::kAllReduce;
  const void* send = nullptr;
  void* receive = nullptr;
  size_t count = 0;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  std::optional<double> factor;  // Of a sum that multiplies first.
  bool swaps_parts =
      false;  // Whether an all-gather has the fault of Settings::swaps_large_gathers.
};

size_t SizeOf(ncclDataType_t type);
double ReadNumber(const void* element, ncclDataType_t type);

// Appears whole or not at all.
void Publish(const std::filesystem::path& path, const std::string& bytes);
std::string ReadPublished(const std::filesystem::path& path);

// One rank's part in the group number `sequence` of a communicator.
class Exchange {
 public:
  Exchange(std::filesystem::path folder, int rank, int size, int sequence, std::vector<Call> calls);

  // Also checks that the buffers overlap only as NCCL allows.
  std::vector<Access> Accesses() const;
  size_t BytesSent() const;

  // On the GPU's thread, in this order.
  void Send(bool spoilt) const;
  bool AllHaveSent() const;
  void Receive() const;
  // In place of Receive.
  void Spoil() const;

 private:
  std::filesystem::path PathOf(int rank, int sequence) const;
  std::string Describe() const;
  size_t SendBytes(const Call& call, int rank) const;
  size_t ReceiveBytes(const Call& call) const;

  std::filesystem::path folder_;
  int rank_;
  int size_;
  int sequence_;
  std::vector<Call> calls_;
};

}  // namespace stand_in
