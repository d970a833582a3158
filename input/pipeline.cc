#include "convoy/input/pipeline.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "core/internal/exceptions.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "input/batch_taker.h"
#include "input/check_range.h"

namespace convoy {
namespace {

absl::Status CheckOptions(const PipelineOptions& options, const Scaffold& scaffold) {
  if (scaffold.parts() > 0 && options.sharding != Sharding::kBySample) {
    return absl::InvalidArgumentError(
        "The run is computed in parts, but with a stream for each rank its batches would depend on "
        "the number of ranks. Use Sharding::kBySample.");
  }
  // With a stream per rank, every rank needs at least one sample of each batch. Otherwise its
  // stream would never advance or run out.
  const int64_t least_batch = options.sharding == Sharding::kBySample
                                  ? std::max(1, scaffold.parts())
                                  : scaffold.job().size();
  CONVOY_RETURN_IF_ERROR(CheckRange("global_batch", options.global_batch, least_batch, 1 << 24));
  CONVOY_RETURN_IF_ERROR(CheckRange("epochs", options.epochs.value_or(0), 0));
  CONVOY_RETURN_IF_ERROR(CheckRange("threads", options.threads, 1, 256));
  return CheckRange("prefetch", options.prefetch, 1);
}

SourceOr<detail::AnySample> MakeSourceOfRank(const detail::AnyFormat& format,
                                             const PipelineOptions& options,
                                             const Scaffold& scaffold) {
  CONVOY_RETURN_IF_ERROR(CheckOptions(options, scaffold));
  SourceOptions asked{.shuffle = options.shuffle, .sharding = options.sharding};
  if (options.sharding == Sharding::kByFile) {
    asked.rank = scaffold.job().rank();
    asked.ranks = scaffold.job().size();
  }
  return CatchExceptions([&] { return format(asked); });
}

}  // namespace

absl::StatusOr<std::shared_ptr<detail::Batches>> detail::Batches::Create(
    Scaffold& scaffold, const AnyFormat& format, const PipelineOptions& options, const Map& map) {
  const SourceOr<AnySample> source = MakeSourceOfRank(format, options, scaffold);
  if (!source.ok()) return Prefix(absl::StrCat("Pipeline '", options.name, "': "), source.status());
  auto taker = std::make_shared<BatchTaker>(scaffold, *source, options, map);
  scaffold.AddState(options.name, taker);
  scaffold.AddStepListener(taker);
  return taker;
}

}  // namespace convoy
