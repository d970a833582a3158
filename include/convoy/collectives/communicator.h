// Collectives on the memory of hosts and GPUs.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/core/tensor.h"

struct ncclComm;  // An ncclComm_t points to one.

namespace convoy {

class CollectiveEngine;
class CollectiveServices;
struct Collective;

// Integer sums wrap around, and an integer mean rounds toward zero. A NaN wins a min and a max.
enum class ReduceOp : uint8_t { kSum, kMean, kMin, kMax };

struct ReduceOptions {
  ReduceOp op = ReduceOp::kSum;
  // This rank's weight in a mean of floats, such as its number of samples. The values of a rank
  // with weight 0 are ignored, and if no rank has any weight the mean is 0.
  double weight = 1;
  // Names the call in errors. Ranks must agree on its first 23 bytes.
  absl::string_view label;
};

// A collective that has started. Its buffers belong to it until Wait has returned, or Test has
// returned true; from then on, even after an error, nothing touches them. The destructor waits.
//
// On a GPU, finished means that the buffers' streams wait for the result. The host does not, so an
// error that comes later fails the job, and the next collective.
class [[nodiscard]] Work {
 public:
  Work();  // Finished already.
  // For the library.
  Work(std::shared_ptr<CollectiveEngine> engine, std::shared_ptr<Collective> collective);
  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  ~Work();

  // Advances the collective as far as it goes without waiting. Returns whether it has finished.
  bool Test();

  // Returns when the collective has finished, or the job has failed on any rank.
  absl::Status Wait();

 private:
  std::shared_ptr<CollectiveEngine> engine_;
  std::shared_ptr<Collective> collective_;
};

// A Job has one. Every rank starts the same collectives in the same order, from one thread at a
// time; ranks that differ all get an error that says how. After an error, every later collective
// fails with it.
//
// A reduction gives the same bits on all ranks, and from run to run while the ranks keep their
// hosts. 16-bit floats are added up as 32-bit floats.
//
// The tensors of one call are all the host's, or all on the GPU of Job::ChooseDevice. Those go over
// NCCL, whose rules apply to rounding, 16-bit sums and NaNs, and which cannot reduce 16-bit
// integers. There, a list's tensors have the same sizes on every rank.
class Communicator {
 public:
  // Keep a reference to the Job's. A copy would stay failed after a recovery.
  Communicator(Communicator&& other) noexcept = default;
  Communicator& operator=(Communicator&& other) noexcept = default;

  int rank() const;
  int size() const;

  // What carries the data, in words, such as "shared memory" or "NCCL and MPI".
  std::string transport() const;

  // In place. A list of tensors of one dtype travels as if it were one tensor.
  Work AllReduce(const TensorView& tensor, const ReduceOptions& options = {});
  Work AllReduce(std::span<const TensorView> tensors, const ReduceOptions& options = {});

  // In place. The tensors of a list may differ in dtype.
  Work Broadcast(const TensorView& tensor, int root = 0);
  Work Broadcast(std::span<const TensorView> tensors, int root = 0);

  // `whole` becomes the ranks' parts in rank order. Parts may differ in size, as long as they add
  // up to `whole`. `part` may lie at its own place in `whole`, and overlap it in no other way.
  Work AllGather(const ConstTensorView& part, const TensorView& whole);

  // The reverse: `part` becomes this rank's part of the reduced `whole`, under the same rules.
  Work ReduceScatter(const ConstTensorView& whole, const TensorView& part,
                     const ReduceOptions& options = {});

  Work Barrier(absl::string_view label = {});

  // For NCCL's other calls, such as ncclSend. `calls` runs once, maybe on another thread, inside a
  // group, and makes its calls on the stream that it is given; it keeps neither argument. They are
  // ordered against `caller` as any collective is. Ranks must agree on `label`.
  using NcclCalls = std::function<absl::Status(ncclComm* communicator, CUstream_st* stream)>;
  Work CallNccl(absl::string_view label, const OnGpu& caller, NcclCalls calls);

  // For messages whose size the others do not know. These two wait for their result.
  absl::StatusOr<std::string> BroadcastString(std::string text, int root = 0);
  absl::StatusOr<std::vector<std::string>> AllGatherStrings(absl::string_view text);

  // For the library.
  explicit Communicator(std::shared_ptr<CollectiveEngine> engine);
  CollectiveServices& services() const;

 private:
  std::shared_ptr<CollectiveEngine> engine_;
};

}  // namespace convoy
