// One call of a collective, as the engine and the other ranks see it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "collectives/internal/memory.h"
#include "collectives/internal/segments.h"
#include "convoy/collectives/communicator.h"
#include "core/internal/failure.h"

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
    kBitwiseOr,
    kNcclCalls,
    kWithdrawal,  // Matches any collective, and ends it with EndOfInput on every rank.
  };

  Kind kind = Kind::kBarrier;
  DType dtype = DType::kU8;
  ReduceOp op = ReduceOp::kSum;
  bool narrows = false;  // A mean of 32-bit floats on a GPU, which travel as `wire_dtype`.
  DType wire_dtype = DType::kU8;
  bool on_gpu = false;
  // Of a reduce-scatter or all-gather: a rank's part is its RankSlice of each tensor, in its place.
  bool sliced = false;
  uint8_t unused = 0;  // In place of padding, so that equal headers have equal bytes.
  int32_t root = 0;
  uint32_t cuts = 0;  // A digest of the tensors' sizes, if they are sliced or on a GPU.
  uint64_t bytes = 0;
  std::array<char, 24> label{};

  bool operator==(const Signature&) const = default;
  std::string ToString() const;
};

static_assert(std::has_unique_object_representations_v<Signature>);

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
  // Makes it a new call, and keeps its lists' memory. The last one must be done.
  void Reset(Signature::Kind kind, absl::string_view label = {});

  void AddTensor(const Memory& tensor);
  void SetPart(const Memory& tensor);
  // After the tensors.
  void SetReduction(DType dtype, const ReduceOptions& options);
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

  // A reduction clears `finite`, on at least one rank, if the result has a NaN or an infinity.
  // On a GPU, the transport knows instead.
  bool check_finite = false;
  bool finite = true;

  std::optional<Failure> failure;  // Unset after a success. It is written before `done`.
  std::atomic<bool> done = true;
  Collective* next = nullptr;  // In the engine's queue.
};

}  // namespace convoy
