#include "convoy/input/pipeline.h"

#include <algorithm>
#include <climits>

#include "absl/strings/str_cat.h"
#include "core/internal/failure.h"
#include "core/internal/macros.h"
#include "input/batch_taker.h"

namespace convoy {
namespace {

using SourceOrError = absl::StatusOr<std::shared_ptr<const Source>>;

absl::Status CheckRange(absl::string_view name, int64_t value, int64_t least,
                        int64_t most = INT64_MAX) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", value, ". Give ", least,
                   most == INT64_MAX ? " or more" : absl::StrCat(" to ", most), "."));
}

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

SourceOrError MakeSource(const Indices& indices, const PipelineOptions& options,
                         const Job& /*job*/) {
  CONVOY_RETURN_IF_ERROR(CheckRange("size", indices.size, 1));
  if (options.sharding == Sharding::kByFile) {
    return absl::InvalidArgumentError("Only files can be sharded by file. Use another sharding.");
  }
  return MakeIndexSource(indices.size, options.shuffle);
}

SourceOrError MakeSource(const RecordFiles& records, const PipelineOptions& options,
                         const Job& job) {
  CONVOY_RETURN_IF_ERROR(CheckRange("window_records", records.window_records, 1));
  CONVOY_RETURN_IF_ERROR(CheckRange("window_bytes", records.window_bytes, 1));
  CONVOY_RETURN_IF_ERROR(CheckRange("open_files", records.open_files, 1, 256));
  CONVOY_ASSIGN_OR_RETURN(std::vector<ListedFile> files, ListFiles(records.patterns));
  if (!records.read.allow_missing_shards && options.sharding != Sharding::kOwnStream) {
    CONVOY_RETURN_IF_ERROR(CheckShardsExist(files));
  }
  if (options.sharding == Sharding::kByFile) {
    if (std::ssize(files) < job.size()) {
      return absl::InvalidArgumentError(absl::StrCat("There are fewer files (", files.size(),
                                                     ") than ranks (", job.size(),
                                                     "). Use Sharding::kBySample."));
    }
    return MakeRecordSource(std::move(files), records, options.shuffle, job.rank(), job.size());
  }
  return MakeRecordSource(std::move(files), records, options.shuffle);
}

}  // namespace

absl::StatusOr<std::shared_ptr<detail::Batches>> detail::Batches::Create(
    Scaffold& scaffold, const Origin& origin, const PipelineOptions& options, const Map& map) {
  const auto make_source = [&](const auto& kind) -> SourceOrError {
    CONVOY_RETURN_IF_ERROR(CheckOptions(options, scaffold));
    return MakeSource(kind, options, scaffold.job());
  };
  const SourceOrError source = std::visit(make_source, origin);
  if (!source.ok()) return Prefix(absl::StrCat("Pipeline '", options.name, "': "), source.status());
  auto taker = std::make_shared<BatchTaker>(scaffold, *source, options, map);
  scaffold.AddState(options.name, taker);
  scaffold.AddStepListener(taker);
  return taker;
}

}  // namespace convoy
