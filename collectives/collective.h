// One call of a collective, as the engine and the other ranks see it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "collectives/segments.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

// What ranks must agree on.
struct Signature {
  enum class Kind : uint8_t {
    kAllReduce,
    kBroadcast,
    kAllGather,
    kReduceScatter,
    kBarrier,
    kWithdrawal,  // Matches any collective, and ends it with EndOfInput on every rank.
  };

  Kind kind = Kind::kBarrier;
  DType dtype = DType::kU8;
  ReduceOp op = ReduceOp::kSum;
  int32_t root = 0;
  uint64_t bytes = 0;
  std::array<char, 24> label{};

  bool operator==(const Signature&) const = default;
  std::string ToString() const;
};

// What each rank tells the others before any data moves.
struct Header {
  Signature signature;
  double weight = 1;
  uint64_t part_bytes = 0;
};

// OK if the ranks are in the same call, EndOfInput if one withdrew, else an error that says how
// they differ. The same on every rank.
absl::Status CheckAgreement(std::span<const Header> headers);

struct Collective {
  static std::shared_ptr<Collective> Make(Signature::Kind kind, absl::string_view label = {});
  static std::shared_ptr<Collective> MakeReduction(Signature::Kind kind,
                                                   std::span<const TensorView> tensors,
                                                   const ReduceOptions& options);

  void AddTensor(const TensorView& tensor);

  Header header;
  Segments whole;
  std::span<std::byte> part;
  std::string misuse;  // If not empty, why the call cannot be made.

  // An all-reduce clears `finite`, on at least one rank, if the result has a NaN or an infinity.
  bool check_finite = false;
  bool finite = true;

  std::string encoded_error;  // Empty after a success. Written before `done`.
  std::atomic<bool> done = false;
};

}  // namespace convoy
