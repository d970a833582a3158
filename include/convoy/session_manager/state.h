// The interfaces through which any object is saved in checkpoints and restored from them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/core/tensor.h"

namespace convoy {

// Locates a rank's part of a tensor that is sharded over the ranks. The part is a contiguous range
// of elements in row-major order, and may be empty. The shards that the ranks save must cover the
// tensor exactly once.
struct Shard {
  // The shape of the whole tensor.
  Shape global_shape;
  // The index in the flattened whole tensor of the part's first element.
  int64_t offset = 0;
};

// How a save checks and copies one tensor.
struct WriteOptions {
  // Whether a NaN or an infinity in the tensor fails the save. Set it for a model's parameters.
  bool must_be_finite = false;
  // Whether the ranks' copies are allowed to differ, as batch-norm statistics may. Neither a save
  // nor ReplicaCheckHook then reports a difference.
  bool may_differ = false;
  // Whether the save may copy the tensor later, while the next step computes. The program may go on
  // reading it, but must call Job::AwaitLentTensors before it next writes or frees it. With
  // libtorch, pass this to WriteTensor, which needs no such call. Give the same on every rank.
  bool lend = false;
};

// Receives a State's tensors during State::Save. Names are relative to the State's own: "weight" in
// the State "model" is saved as "model/weight", and "" as "model". Misuse, such as writing a name
// twice, fails the save.
//
// Unless WriteOptions::lend is set, each call has copied the tensor by the time it returns, so a
// lock that Save holds is enough to keep other threads out. For a GPU tensor, the copy has been
// queued on the tensor's stream.
//
// Do not derive from this class: it may gain methods.
class StateWriter {
 public:
  virtual ~StateWriter() = default;

  // Saves a replicated tensor, which should be the same on every rank and so is stored once. Every
  // rank calls it, for the same names in the same order. A rank whose copy differs from the chief's
  // saves its own as well, and gets it back if the run resumes on the same number of ranks.
  virtual void Write(absl::string_view name, const ConstTensorView& tensor,
                     const WriteOptions& options = {}) = 0;

  // Saves this rank's part of a tensor that is sharded over the ranks.
  virtual void WriteShard(absl::string_view name, const ConstTensorView& part, const Shard& shard,
                          const WriteOptions& options = {}) = 0;

  // Saves a tensor that belongs to this rank alone. Its size may differ from rank to rank, and from
  // save to save.
  virtual void WritePerRank(absl::string_view name, const ConstTensorView& tensor) = 0;
};

// Supplies a State's tensors during State::Restore, under the names that StateWriter was given.
//
// Reading a tensor that is missing, or has another dtype or shape, leaves `out` unchanged. Once
// every State has been tried, the restore then fails with one error that lists all mismatches,
// including saved tensors that nobody read. Per-rank tensors are exempt if the number of ranks has
// changed, and tensors under "optional/" may be missing or unread.
//
// Do not derive from this class: it may gain methods.
class StateReader {
 public:
  virtual ~StateReader() = default;

  // The type and shape of the tensor saved as `name`, or std::nullopt if there is none. A sharded
  // tensor has its global shape, and a per-rank tensor this rank's. A rank that did not exist in
  // the job that saved finds no per-rank tensors.
  virtual std::optional<TensorSpec> Find(absl::string_view name) const = 0;

  // Reads a whole tensor, however it was saved, and returns whether `out` was filled. For a sharded
  // tensor every rank must call it, as for ReadShard. In a program with sharded blocks, that also
  // holds for a replicated tensor above 64 KiB.
  virtual bool Read(absl::string_view name, const TensorView& out) = 0;

  // Reads any part of a sharded or replicated tensor, and returns whether `out` was filled. Every
  // rank calls it, for the same names in the same order.
  virtual bool ReadShard(absl::string_view name, const TensorView& out, const Shard& shard) = 0;
};

// An object that is saved in checkpoints. Implement it for anything that the next step depends on,
// and register it with Scaffold::AddState.
//
// Both methods are called on every rank, between steps, on the thread that runs the session. A warm
// start calls them on the chief alone, unless it fills sharded blocks. They may throw.
class State {
 public:
  virtual ~State() = default;

  // Writes the object's tensors, and must not change it. It may be called twice for one checkpoint,
  // and under `convoy run` is also called for each snapshot in memory.
  virtual absl::Status Save(StateWriter& writer) const = 0;

  // Reads back what Save wrote. It is also called on every rank at the start of a fresh run, and
  // then reads the chief's replicated tensors, and this rank's own sharded and per-rank ones.
  virtual absl::Status Restore(StateReader& reader) = 0;
};

}  // namespace convoy
