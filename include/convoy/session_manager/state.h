// How anything joins a checkpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "convoy/core/tensor.h"

namespace convoy {

// The part of a global tensor that a rank owns: its elements from `offset` on, in row-major order.
// The ranks' shards cover the tensor exactly once; a shard may be empty.
struct Shard {
  Shape global_shape;
  int64_t offset = 0;
};

struct WriteOptions {
  // Refuse to commit the checkpoint if the tensor holds a NaN or an infinity. For parameters.
  bool must_be_finite = false;
  // It is no mistake if the ranks' copies differ, as batch-norm statistics may. Neither a save nor
  // the replica check then says anything.
  bool may_differ = false;
};

// Names are relative to the State's own: "weight" in the State "model" is saved as "model/weight",
// and "" as "model". Each call has copied what it needs when it returns, so a lock that Save holds
// keeps other threads out for long enough; for a tensor on a GPU, it
// has put the copy on the tensor's stream. Misuse, such as a name written twice, fails the save.
// Only convoy implements this and StateReader, so they may gain methods.
class StateWriter {
 public:
  virtual ~StateWriter() = default;

  // What should be the same on every rank, and so is saved once. Every rank calls it, for the same
  // names in the same order. A rank whose copy differs from the chief's saves its own as well, and
  // gets it back if the run resumes on as many ranks.
  virtual void Write(absl::string_view name, const ConstTensorView& tensor,
                     const WriteOptions& options = {}) = 0;

  // This rank's part of a tensor that is spread over the ranks.
  virtual void WriteShard(absl::string_view name, const ConstTensorView& part, const Shard& shard,
                          const WriteOptions& options = {}) = 0;

  // This rank's own. Its size may differ from rank to rank, and from save to save.
  virtual void WritePerRank(absl::string_view name, const ConstTensorView& tensor) = 0;
};

// A Read of a tensor that is missing or has another dtype or shape leaves `out` as it was, and
// fails the restore once every State has been tried: one error lists all that does not fit,
// including tensors that nobody read. Per-rank tensors are exempt where the number of ranks has
// changed, and those under "optional/" may be missing or unread.
class StateReader {
 public:
  virtual ~StateReader() = default;

  // What was saved under `name`, if anything: for a sharded tensor the global shape, for a per-rank
  // one this rank's. A rank that the saving job did not have finds no per-rank tensors.
  virtual std::optional<TensorSpec> Find(absl::string_view name) const = 0;

  // Reads a whole tensor, however it was saved. For one that is sharded every rank must call it, as
  // for ReadShard. Returns whether `out` was filled.
  virtual bool Read(absl::string_view name, const TensorView& out) = 0;

  // Reads any part of what WriteShard or Write saved. Every rank calls it, for the same names in
  // the same order. Returns whether `out` was filled.
  virtual bool ReadShard(absl::string_view name, const TensorView& out, const Shard& shard) = 0;
};

// Something that the next step depends on. Both methods are called on every rank, between steps, on
// the thread that runs the session; a warm start calls them on the chief alone. They may throw.
class State {
 public:
  virtual ~State() = default;

  // Changes nothing. It may be called twice for one checkpoint.
  virtual absl::Status Save(StateWriter& writer) const = 0;

  // Also called at the start of a fresh run, on the chief too, with the chief's replicated tensors
  // and the rank's own others.
  virtual absl::Status Restore(StateReader& reader) = 0;
};

}  // namespace convoy
