#include <algorithm>
#include <utility>

#include "convoy/input/permutation.h"
#include "convoy/input/shards.h"
#include "core/internal/macros.h"
#include "input/check_range.h"

namespace convoy::detail {

absl::StatusOr<ShardList> ShardList::Create(const std::vector<ListedFile>& files,
                                            ShardMixing mixing, uint64_t settings,
                                            const Content& content, const SourceOptions& options) {
  CONVOY_RETURN_IF_ERROR(CheckRange("window_samples", mixing.window_samples, 1));
  CONVOY_RETURN_IF_ERROR(CheckRange("window_bytes", mixing.window_bytes, 1));
  CONVOY_RETURN_IF_ERROR(CheckRange("open_shards", mixing.open_shards, 1, 256));
  if (!options.shuffle) {
    mixing.open_shards = 1;
    mixing.window_samples = std::min<int64_t>(mixing.window_samples, 1024);
  }
  ShardList list;
  list.mixing_ = mixing;
  list.options_ = options;
  CONVOY_ASSIGN_OR_RETURN(list.files_, FilesOfRank(files, options));
  const uint64_t of_options = HashOfNumbers(mixing.window_samples, mixing.window_bytes,
                                            mixing.open_shards, options.shuffle, settings);
  list.fingerprint_ = FingerprintOfNames(of_options, list.files_);
  list.of_whole_ = FingerprintOfNames(of_options, files);
  if (content) {
    CONVOY_ASSIGN_OR_RETURN(list.of_content_, content(list.files_));
  }
  return list;
}

Interleaving ShardList::Interleave(const Open& open, uint64_t seed,
                                   const std::atomic<bool>& stop) const {
  const auto open_shard = [this, open, &stop](int64_t own) -> absl::StatusOr<OpenedPiece> {
    const int64_t number = (own * options_.ranks) + options_.rank;
    CONVOY_ASSIGN_OR_RETURN(auto reader, open({files_[own].path, files_[own].size, number, stop}));
    return OpenedPiece{.reader = std::move(reader), .shard = number};
  };
  const auto plan = [this, open_shard, seed](int64_t epoch, bool /*resumes*/) {
    // Shards of equal size end together, so with 17 shards and 16 open the last would be read
    // alone. Open fewer at a time, so that the groups have about the same size.
    const int64_t count = std::ssize(files_);
    const int64_t groups = (count + mixing_.open_shards - 1) / mixing_.open_shards;
    EpochPlan made{.open_at_once = (count + groups - 1) / groups, .open = open_shard};
    const Permutation shuffled(count, seed, epoch);
    for (int64_t i = 0; i < count; ++i) {
      made.order.push_back(options_.shuffle ? static_cast<int64_t>(shuffled[i]) : i);
    }
    return made;
  };
  return {.plan = plan,
          .shuffle = options_.shuffle,
          .window_samples = mixing_.window_samples,
          .window_bytes = mixing_.window_bytes};
}

}  // namespace convoy::detail
