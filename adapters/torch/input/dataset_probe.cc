// Reads a few examples of a libtorch data set twice, to fingerprint it and to check that it is
// deterministic.
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "convoy/torch/detail/dataset_access.h"

namespace convoy {
namespace {

constexpr int64_t kMostProbedExamples = 32;

struct Probe {
  Fingerprint fingerprint;
  // The seed of libtorch's default generator after each example.
  std::vector<uint64_t> default_seeds;
};

Probe ProbeOnce(int64_t size, const std::function<void(size_t, Fingerprint&)>& add_example) {
  at::Generator standard = at::detail::getDefaultCPUGenerator();
  const int64_t count = std::min(size, kMostProbedExamples);
  Probe probe;
  for (int64_t i = 0; i < count; ++i) {
    const PrivateRandomness randomness(i);
    add_example((size - 1) * i / std::max<int64_t>(count - 1, 1), probe.fingerprint);
    const std::scoped_lock lock(standard.mutex());
    probe.default_seeds.push_back(standard.current_seed());
  }
  return probe;
}

}  // namespace

absl::StatusOr<Fingerprint> detail::ProbeDataset(
    Job& job, const std::string& name, int64_t size,
    const std::function<void(size_t index, Fingerprint&)>& add_example) {
  Probe first;
  Probe second;
  try {
    first = ProbeOnce(size, add_example);
    second = ProbeOnce(size, add_example);
  } catch (const std::exception&) {
    return Fingerprint();  // A bad example should fail only the step that needs it.
  }
  // Another thread may also set the seed, but it would not produce the same sequence in both
  // probes.
  const std::vector<uint64_t>& seeds = first.default_seeds;
  if (seeds == second.default_seeds && std::set(seeds.begin(), seeds.end()).size() > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "Pipeline '", name,
        "': the data set calls torch::manual_seed, which seeds the training thread's generator. "
        "Write `const convoy::PrivateRandomness randomness(seed);` in its place."));
  }
  if (first.fingerprint.value() == second.fingerprint.value()) return first.fingerprint;
  if (job.is_chief()) {
    job.log().Warning(absl::StrCat(
        "The data set of '", name,
        "' gives other examples each time for the same seed, so a resume cannot be exact. Take its "
        "random numbers from libtorch, as with torch::rand, and keep no state between examples."));
  }
  return Fingerprint();
}

}  // namespace convoy
