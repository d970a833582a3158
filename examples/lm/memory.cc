#include "examples/lm/memory.h"

#include <unistd.h>

#include <cstdint>

#include "absl/strings/str_format.h"

namespace lm {
namespace {

// Returns how many floats of the host's memory a rank needs.
int64_t FloatsOfRank(const convoy::Job& job, const Flags& flags) {
  const GptOptions& model = flags.model;
  const int64_t layer = 12 * model.width * model.width;
  const int64_t all = (layer * model.layers) + (model.width * (model.context + model.vocabulary));
  const int64_t sharded = flags.blocks.shard ? layer * model.layers : 0;
  const int64_t weights = (all - sharded) + (sharded / job.size());
  // The weights are built on the host, and then move to the GPU.
  if (job.gpu()) return weights;
  const int64_t moments = flags.shard ? 2 * all / job.size() : 2 * all;
  // A backward pass holds two gathered layers, and the whole gradients of one.
  const int64_t gathered = flags.blocks.shard ? 3 * layer : 0;
  return (2 * weights) + moments + gathered;  // Each weight has a gradient.
}

}  // namespace

absl::Status CheckMemory(const convoy::Job& job, const Flags& flags) {
  const int64_t needed = 4 * FloatsOfRank(job, flags) * job.local_size();
  const int64_t available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (needed <= available) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "This model takes over %d GiB of memory on this host, which has %d. Lower --width or "
      "--layers, or %s.",
      needed >> 30, available >> 30,
      flags.blocks.shard ? "use more hosts" : "spread it over more hosts with --shard model"));
}

}  // namespace lm
