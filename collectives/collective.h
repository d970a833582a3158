// One call of a collective, as the engine and the other ranks see it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "collectives/segments.h"
#include "convoy/collectives/communicator.h"

namespace convoy {

class GpuEvent;

// What ranks must agree on.
struct Signature {
  enum class Kind : uint8_t {
    kAllReduce,
    kBroadcast,
    kAllGather,
    kReduceScatter,
    kBarrier,
    kNcclCalls,
    kWithdrawal,  // Matches any collective, and ends it with EndOfInput on every rank.
  };

  Kind kind = Kind::kBarrier;
  DType dtype = DType::kU8;
  ReduceOp op = ReduceOp::kSum;
  std::optional<DType> wire_dtype;  // Of a mean of 32-bit floats on a GPU.
  bool on_gpu = false;
  int32_t root = 0;
  uint32_t cuts = 0;  // On a GPU, where each tensor is a call of its own: a digest of their sizes.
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
  void SetPart(const TensorView& tensor);
  void AddPlace(const std::optional<OnGpu>& place);

  struct GpuPart {
    std::vector<OnGpu> callers;  // No two alike.
    Communicator::NcclCalls calls;
    std::vector<std::shared_ptr<GpuEvent>> inputs_ready;
    bool has_begun = false;          // Whether the GPU may have been given any of it.
    std::shared_ptr<GpuEvent> done;  // From its launch until the callers' streams wait for it.
  };

  Header header;
  Segments whole;
  std::span<std::byte> part;
  bool on_host = false;
  GpuPart gpu;
  std::string misuse;  // If not empty, why the call cannot be made.

  // An all-reduce clears `finite`, on at least one rank, if the result has a NaN or an infinity.
  // On a GPU, the transport knows instead.
  bool check_finite = false;
  bool finite = true;

  std::string encoded_error;  // Empty after a success. Written before `done`.
  std::atomic<bool> done = false;
};

}  // namespace convoy
