// Fills tensors with weights that another run or framework saved, and matches their names as
// WarmStartOptions specifies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "convoy/checkpoint/tensor_source.h"
#include "convoy/session_manager/job.h"
#include "convoy/state/warm_start_options.h"
#include "state/internal/state_list.h"

namespace convoy {

// Opens the source of a warm start. A failure of the job ends its waits for a server.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenWarmStart(const Job& job,
                                                            const std::filesystem::path& location);

struct TensorToFill {
  std::string name;
  TensorSpec spec;  // The dtype and shape of the whole tensor.
  // The tensor's bytes in host memory. If there are fewer than `spec` calls for, they are a shard.
  std::span<std::byte> bytes;
  uint64_t begin = 0;  // The offset of a shard's bytes in the whole tensor.

  bool is_whole() const { return bytes.size() == spec.bytes(); }
  // Copies `bytes` from their place in `whole`, which has the size of the whole tensor.
  void FillFrom(std::span<const std::byte> whole) const;
  // Copies `bytes` to their place in `whole`, and sets the rest of it to zero.
  void CopyAmongZeros(std::span<std::byte> whole) const;
};

// Checks all names and shapes before it reads any data. If the source turns out to be damaged, or
// `options.convert` fails, the tensors may be left partly filled. Each group in `tied` names
// tensors that stand for the same memory. One that the source lacks gets the values of another in
// its group. It involves no other rank, and holds one whole tensor at a time to fill a shard. So
// `options.convert` always gets whole tensors.
absl::StatusOr<WarmStartReport> FillTensors(std::span<const TensorToFill> tensors,
                                            const std::vector<std::vector<std::string>>& tied,
                                            TensorSource& source, const WarmStartOptions& options);

// Fills the replicated tensors and the sliced weights of the states, by calling their Save and
// Restore. If matching or reading the tensors fails, it changes no state.
//
// It involves other ranks only to fill sliced weights. For that the caller must be the chief, and
// `workers_wait` must say that the workers are in FinishWarmStarts.
absl::StatusOr<WarmStartReport> FillStates(Job& job, const StateList& list, TensorSource& source,
                                           const WarmStartOptions& options, bool workers_wait);

// Every rank calls it, the chief after its last FillStates. Until then the workers receive their
// slices from each FillStates. It does nothing if the program has no sliced weights.
absl::Status FinishWarmStarts(Job& job, const StateList& list);

}  // namespace convoy
