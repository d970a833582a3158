// Holds the tensors of a checkpoint or a snapshot, and passes them to the Restore methods of a
// program's states.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "checkpoint/internal/manifest.h"
#include "convoy/core/tensor.h"
#include "state/snapshot.h"

namespace convoy {

struct LoadedTensor {
  TensorKind kind = TensorKind::kReplicated;
  TensorSpec spec;     // The dtype and shape of the whole tensor.
  uint64_t begin = 0;  // The offset of `bytes` in the whole tensor.
  std::span<const std::byte> bytes;
  bool is_on_disk = false;  // If so, `bytes` is empty, and LoadedState::fetch_shard reads it.
};

struct LoadedState {
  // Returns a view of all tensors in `snapshot`, which must have its own copy of every one.
  static LoadedState Of(const Snapshot& snapshot, std::string origin);

  // Where the tensors come from, worded to start an error message, such as "The checkpoint
  // runs/a/checkpoints/step-7".
  std::string origin;
  // The advice that ends the error message if the tensors do not fit the program.
  std::string remedy;
  std::optional<int64_t> step;
  std::map<std::string, LoadedTensor> tensors;
  // The names of the tensors that may go unread, or have another dtype or shape than a State wants.
  std::set<std::string> need_not_fit;

  // Reads a tensor that is on disk into `out`, from the byte `begin` on. It may run collectives, so
  // it is called for every read of such a tensor, with an empty `out` if the dtype or shape does
  // not match.
  std::function<absl::Status(const std::string& name, uint64_t begin, std::span<std::byte> out)>
      fetch_shard;
};

// Calls Restore on every State that `takes` accepts. Returns this rank's outcome, which the caller
// must still agree on with the other ranks.
absl::Status RestoreStates(Job& job, const StateList& list, const LoadedState& loaded,
                           const StateFilter& takes = {});

}  // namespace convoy
