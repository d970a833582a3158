// Collective operations among a job's ranks, such as all-reduce and broadcast, on host or GPU
// memory.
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

// How a reduction combines the ranks' values. Integer sums wrap around, and an integer mean rounds
// toward zero. The minimum or maximum of values that include a NaN is NaN.
enum class ReduceOp : uint8_t { kSum, kMean, kMin, kMax };

// Options of Communicator::AllReduce and Communicator::ReduceScatter.
struct ReduceOptions {
  // How the ranks' values are combined. It must be the same on every rank.
  ReduceOp op = ReduceOp::kSum;
  // This rank's weight in a mean of floats, such as its number of samples. The values of a rank
  // with weight 0 are ignored. If every weight is 0, the mean is 0.
  double weight = 1;
  // A name for the call in error messages. Its first 23 bytes must be the same on every rank.
  absl::string_view label;
};

// A handle to a collective that has started. Do not touch the collective's buffers until Wait has
// returned or Test has returned true. From then on convoy never touches them, even after an error.
//
// On a GPU, a collective counts as finished once the buffers' streams have been made to wait for
// the result. The host does not wait, so a later error fails the job and the next collective.
class [[nodiscard]] Work {
 public:
  // Makes a handle that has already finished successfully.
  Work();
  // For the library.
  Work(std::shared_ptr<CollectiveEngine> engine, std::shared_ptr<Collective> collective);

  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  // Waits for the collective.
  ~Work();

  // Advances the collective as far as it goes without waiting. Returns whether it has finished.
  bool Test();

  // Blocks until the collective has finished or the job has failed on any rank, and returns the
  // error if there is one.
  absl::Status Wait();

 private:
  std::shared_ptr<CollectiveEngine> engine_;
  std::shared_ptr<Collective> collective_;
};

// Runs collectives among the ranks of a job. Job::communicator() returns it; keep a reference to
// that one, which stays usable after a recovery. Split makes one for a sub-group of the ranks, in
// which "every rank" means every rank of that group.
//
// Every rank must start the same collectives in the same order, from one thread at a time. If the
// calls differ, all ranks get an error that says how. After an error, every later collective fails
// with the same error.
//
// Reductions are deterministic: they give the same bits on all ranks, and from run to run as long
// as the ranks are spread over hosts in the same way. 16-bit floats are summed as 32-bit floats.
//
// The tensors of one call must all be in host memory, or all on the GPU that Job::ChooseDevice
// chose. GPU tensors go through NCCL, whose own rules apply to rounding, to NaNs, and to the 16-bit
// sums of ReduceScatter. It cannot reduce 16-bit integers. A list of GPU tensors must have the same
// sizes on every rank.
class Communicator {
 public:
  // Not copyable, because a copy would stay failed after a recovery.
  Communicator(Communicator&& other) noexcept = default;
  Communicator& operator=(Communicator&& other) noexcept = default;

  // This rank's index, from 0 to size() - 1.
  int rank() const;
  // The number of ranks.
  int size() const;

  // A description of what carries the data, such as "shared memory" or "NCCL and MPI".
  std::string transport() const;

  // Combines the ranks' tensors element by element, and leaves the result in `tensor` on every
  // rank.
  Work AllReduce(const TensorView& tensor, const ReduceOptions& options = {});
  // All-reduces a list of tensors of one dtype in place, as if they were one tensor.
  Work AllReduce(std::span<const TensorView> tensors, const ReduceOptions& options = {});

  // Copies the `tensor` of rank `root` into `tensor` on every other rank.
  Work Broadcast(const TensorView& tensor, int root = 0);
  // Broadcasts a list of tensors in place. They may differ in dtype.
  Work Broadcast(std::span<const TensorView> tensors, int root = 0);

  // Fills `whole` on every rank with the ranks' parts, in rank order. The parts may differ in size,
  // as long as they add up to `whole`. `part` may be this rank's own range of `whole`, but must not
  // overlap it in any other way.
  Work AllGather(const ConstTensorView& part, const TensorView& whole);

  // Reduces `whole` over the ranks, and fills `part` with this rank's range of the result. The
  // rules for the parts' sizes and for overlap are those of AllGather.
  Work ReduceScatter(const ConstTensorView& whole, const TensorView& part,
                     const ReduceOptions& options = {});

  // Finishes once every rank has called it. `label` names the call in error messages.
  Work Barrier(absl::string_view label = {});

  // Makes NCCL calls on the communicator and stream that it is given, and keeps neither.
  using NcclCalls = std::function<absl::Status(ncclComm* communicator, CUstream_st* stream)>;
  // Runs NCCL calls that this class lacks, such as ncclSend. `calls` runs once, inside an NCCL
  // group, possibly on another thread. Its work is ordered against the stream of `caller` like any
  // collective's. `label` must be the same on every rank.
  Work CallNccl(absl::string_view label, const OnGpu& caller, NcclCalls calls);

  // Returns the `text` of rank `root`, whose length the other ranks need not know. It blocks.
  absl::StatusOr<std::string> BroadcastString(std::string text, int root = 0);
  // Returns every rank's `text`, in rank order. The lengths may differ. It blocks.
  absl::StatusOr<std::vector<std::string>> AllGatherStrings(absl::string_view text);

  // Divides the ranks into sub-groups, one for each `color`, and returns this rank's. Within it the
  // ranks are numbered in the order of their keys, and those with equal keys keep their order here.
  // It is a collective of this communicator, and it blocks. `color` must not be negative.
  //
  // The caller owns the result, which can be split again, and stays usable after a recovery. A rank
  // may destroy it once it needs it no more, without the others, and even after the job. Use all
  // of a job's communicators from one thread at a time. Ranks that share several groups must start
  // those groups' collectives in the same order.
  absl::StatusOr<Communicator> Split(int color, int key = 0);
  // Splits the ranks into one sub-group for each host.
  absl::StatusOr<Communicator> SplitByHost();

  // For the library.
  explicit Communicator(std::shared_ptr<CollectiveEngine> engine);
  CollectiveServices& services() const;

 private:
  std::shared_ptr<CollectiveEngine> engine_;
};

}  // namespace convoy
