// Tensors that are ready to be read, and handing them to a program's states.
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
  TensorSpec spec;     // Of the whole tensor.
  uint64_t begin = 0;  // The place of `bytes` in the whole tensor.
  std::span<const std::byte> bytes;
};

struct LoadedState {
  // Everything in a snapshot that has its own copy of every tensor.
  static LoadedState Of(const Snapshot& snapshot, std::string origin);

  std::string origin;  // Starts a sentence, such as "The checkpoint runs/a/checkpoints/step-7".
  std::string remedy;  // For when it does not fit.
  std::optional<int64_t> step;
  std::map<std::string, LoadedTensor> tensors;
  std::set<std::string> need_not_fit;

  // If set, supplies the sharded tensors, from the byte `begin` on. It is called for each ReadShard
  // of one, so that it may involve other ranks: with an empty `out` if the call does not fit.
  std::function<absl::Status(const std::string& name, uint64_t begin, std::span<std::byte> out)>
      fetch_shard;
};

// Calls every State's Restore, and returns this rank's outcome.
absl::Status RestoreStates(Job& job, const StateList& list, const LoadedState& loaded,
                           const StateFilter& takes = {});

}  // namespace convoy
